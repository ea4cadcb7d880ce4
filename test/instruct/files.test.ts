import { getEventListeners } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { afterAll, expect, test, vi } from 'vitest';
import { loadFile, resolveFiles } from '../../src/tools/files.js';

const folder = mkdtempSync(join(tmpdir(), 'longhaul-files-'));
afterAll(() => rmSync(folder, { recursive: true }));

function written(name, content) {
  writeFileSync(join(folder, name), content);
  return join(folder, name);
}

test.each([
  ['a.PNG', 'image', 'image/png'],
  ['a.Jpg', 'image', 'image/jpeg'],
  ['a.pdf', 'document', 'application/pdf'],
  ['a.MD', 'text', 'text/markdown'],
  ['a.json', 'text', 'application/json'],
  ['a.svg', 'text', 'image/svg+xml'],
  ['a.ts', 'text', 'text/plain'],
  ['Makefile', 'text', 'text/plain'],
  ['pdf', 'text', 'text/plain'],
])('%s is loaded as %s, %s', async (name, kind, mimeType) => {
  const source = kind === 'text' ? { type: 'text', content: 'abc' } : { type: 'base64', data: 'YWJj' };
  expect(await loadFile(written(name, 'abc'))).toEqual({ kind, name, mimeType, size: 3, source });
});

test('text loses its byte order mark and keeps its line ends', async () => {
  const { source } = await loadFile(pathToFileURL(written('win dows.csv', '\uFEFFé\r\nb\r\n')));
  expect(source).toEqual({ type: 'text', content: 'é\r\nb\r\n' });
});

test('options stand in for a missing extension', async () => {
  const file = await loadFile(written('upload', 'abc'), { mimeType: 'image/png', name: 'Chart' });
  expect(file).toMatchObject({ kind: 'image', name: 'Chart', mimeType: 'image/png' });
});

test('the first bytes of a file count for more than its extension', async () => {
  const jpeg = Buffer.from('ffd8ffe000', 'hex');
  for (const name of ['photo.png', 'photo', 'photo.txt']) {
    expect(await loadFile(written(name, jpeg))).toMatchObject({ kind: 'image', mimeType: 'image/jpeg' });
  }
  expect(await loadFile(written('scan', 'II*\0'))).toMatchObject({ kind: 'image', mimeType: 'image/tiff' });
  expect(await loadFile(written('formats.md', 'GIF89a is from 1989.'))).toMatchObject({ kind: 'text' });
});

test('a misspelt option is refused', async () => {
  await expect(loadFile(written('a', 'a'), { mimetype: 'a/b' } as any)).rejects.toThrow('did you mean "mimeType"');
});

test('a file may have 20 MiB and no more', async () => {
  const size = 20 * 2 ** 20;
  expect((await loadFile(written('big.pdf', Buffer.alloc(size)))).size).toBe(size);
  await expect(loadFile(written('big.pdf', Buffer.alloc(size + 1)))).rejects.toThrow('limit of 20 MiB');
});

test.each([
  [join(folder, 'gone.txt'), 'no such file'],
  [folder, 'not a regular file'],
  [written('empty.png', ''), 'it is empty'],
  [written('latin.txt', Buffer.from('é', 'latin1')), 'Save text as UTF-8'],
  [written('wide.txt', Buffer.from('ab', 'utf16le')), 'Save text as UTF-8'],
  [written('a.docx', Buffer.from([0x50, 0x4b, 3, 4, 0])), 'convert other files to PDF'],
])('unreadable file %# is named, with the cause', async (path, cause) => {
  for (const text of [path, cause]) await expect(loadFile(path)).rejects.toThrow(text);
});

const frozen = (value) => JSON.parse(JSON.stringify(value), (_key, item) => Object.freeze(item));
const part = (name, source: object = { type: 'ref', ref: name }) => ({
  type: 'file',
  file: { kind: 'image', name, mimeType: 'image/png', source },
});
const loaded = (name) => part(name, { type: 'base64', data: name });
const user = (...content) => ({ role: 'user', content });
const results = (...parts) => ({
  role: 'tool',
  id: 't',
  content: parts.map((item) => ({ id: 'c', name: 'n', content: [item] })),
});
const words = { type: 'text', text: 'hi' };
const note = { type: 'text', text: '[The file "gone" is not available.]' };

function storage({ ref }): any {
  if (ref === 'gone') throw new Error('deleted');
  return { type: 'base64', data: ref };
}
const resolve = (messages, resolver?, signal = new AbortController().signal): Promise<any> =>
  resolveFiles(messages, { resolver, provider: 'p', model: 'm', signal });

test('references are replaced, each looked up once, and everything else is the same object', async () => {
  const messages = frozen([user(words, part('a')), user(words), results(words, part('b'), part('a'))]);
  const resolver = vi.fn(storage);
  const { signal } = new AbortController();
  const resolved = await resolve(messages, resolver, signal);
  expect(resolved).toEqual([user(words, loaded('a')), user(words), results(words, loaded('b'), loaded('a'))]);
  expect(resolved[1]).toBe(messages[1]);
  expect(resolved[2].content[0]).toBe(messages[2].content[0]);
  expect(resolver).toHaveBeenCalledTimes(2);
  expect(resolver).toHaveBeenCalledWith({
    file: part('a').file,
    ref: 'a',
    provider: 'p',
    model: 'm',
    accepted: ['base64', 'url'],
    signal: expect.any(AbortSignal),
  });
  expect(getEventListeners(signal, 'abort')).toEqual([]);
});

test('a conversation without references is not even copied', async () => {
  const messages = frozen([user(loaded('a')), results(words)]);
  expect(await resolve(messages)).toBe(messages);
});

test.each([
  [undefined, 'no fileResolver'],
  [storage, '"gone": deleted'],
  [() => ({ type: 'text', content: 'x' }), 'the type "text", but this file needs base64 or url'],
  [() => ({ type: 'ref', ref: 1 }), 'the type "ref"'],
  [() => undefined, 'no source object'],
  [() => ({ type: 'base64', data: Buffer.from('x') }), 'must give a string'],
])('resolver failure %# fails a new reference and leaves a note for an old one', async (resolver, message) => {
  const gone = part('gone');
  for (const messages of [[user(gone)], [user(gone), results(words)], [user(words), results(gone)]]) {
    await expect(resolve(messages, resolver)).rejects.toMatchObject({
      code: 'file_unresolved',
      message: expect.stringContaining(message),
    });
  }
  expect(await resolve([user(gone), results(gone), user(words)], resolver)).toEqual([
    user(note),
    results(note),
    user(words),
  ]);
  expect((await resolve([user(words), results(gone), results(words)], resolver))[1]).toEqual(results(note));
});

test('a cancel ends the wait for a resolver that ignores it', async () => {
  const controller = new AbortController();
  const resolver = vi.fn((_request) => new Promise(() => {}));
  const resolving = resolve([user(part('old')), user(words)], resolver, controller.signal);
  await expect.poll(() => resolver).toHaveBeenCalled();
  controller.abort(new Error('cancelled'));
  await expect(resolving).rejects.toThrow('cancelled');
  expect(resolver.mock.calls[0]![0].signal.aborted).toBe(true);
});

test('at most eight lookups run at once', async () => {
  let [running, most] = [0, 0];
  await resolve(
    Array.from({ length: 30 }, (_, n) => user(part(`f${n}`))),
    async (request) => {
      most = Math.max(most, ++running);
      await new Promise(setImmediate);
      running--;
      return storage(request);
    },
  );
  expect(most).toBe(8);
});
