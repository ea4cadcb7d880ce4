import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { Agent, anthropic, codex, SQLiteContextStore, workspaceTools } from 'longhaul';
import { connect } from 'longhaul/client';
import { afterEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { call, resultsOf, scratch, scripted } from '../support/harness.js';
import { workspace } from './workspace-fixture.js';

afterEach(() => vi.unstubAllEnvs());

const everyUse = (w, path) => [
  () => w.read({ path }),
  () => w.write({ path, content: 'x' }),
  () => w.edit({ path, oldText: 'secret', newText: 'x' }),
  () => w.list({ path }),
  () => w.search({ path, pattern: 'secret' }),
];

test('only the shell needs approval, and the options adjust or remove it', () => {
  const names = (tools) => tools.map(({ name }) => name).join(' ');
  const tools: any[] = workspaceTools({ root: '.' });
  expect(names(tools.filter((tool) => tool.pinned))).toBe('read write edit list search shell');
  expect(names(tools.filter((tool) => tool.idempotent))).toBe('read write list search');
  expect(names(tools.filter((tool) => tool.needsApproval))).toBe('shell');
  expect(names(workspaceTools({ root: '.', shell: false }))).toBe('read write edit list search');
  expect(workspaceTools({ root: '.', shell: { needsApproval: false } }).at(-1)).toMatchObject({ needsApproval: false });
  expect(() => workspaceTools({} as any)).toThrow('needs "root"');
});

test('an agent writes, edits and runs a file', async () => {
  const tools = workspaceTools({ root: join(scratch(), 'new'), shell: { needsApproval: false } });
  const steps = [
    call('write', { path: 'a.sh', content: 'echo one' }),
    call('edit', { path: 'a.sh', oldText: 'one', newText: 'two' }),
    call('shell', { command: 'sh a.sh' }),
  ];
  const { agent } = scripted([...steps, 'done'], { tools });
  await agent.send('go').final;
  expect(resultsOf((await agent.snapshot()).messages).at(-1).content).toBe('Exit code: 0\ntwo\n');
});

describe('confinement', () => {
  test('no path or link leads out of the root', async () => {
    const w = workspace({ '../root2/a': 'secret', '..inside': 'fine' });
    fs.symlinkSync('../root2', w.at('folder'));
    fs.symlinkSync('../root2/a', w.at('file'));
    fs.symlinkSync('../root2/new', w.at('dangling'));
    for (const path of ['..', '../root2/a', w.at('../root2/a'), 'file', 'folder/x/y', 'dangling', 'dangling/x']) {
      for (const use of everyUse(w, path)) await expect(use()).rejects.toThrow(/outside the workspace|leads nowhere/);
    }
    expect(fs.readdirSync(w.at('../root2'))).toEqual(['a']);
    expect(await w.search({ pattern: 'secret' })).toBe('[Nothing found.]');
    expect(await w.list({ glob: '../**' })).toBe('[Nothing found.]');
    expect(await w.list({ glob: '*' })).toBe('..inside\ndangling@\nfile@\nfolder@');
    expect(await w.read({ path: w.at('..inside') })).toBe('1\tfine');
  });

  test("secrets and Longhaul's data are refused under any spelling or link", async () => {
    const hidden = ['.env', 'app/.ENV.local', '.longhaul/store.db', '.LongHaul/lock', 'data/lock', 'my.db-shm'];
    const w = workspace(Object.fromEntries([...hidden, '.env.example'].map((path) => [path, 'secret'])));
    vi.stubEnv('LONGHAUL_HOME', w.at('data'));
    vi.stubEnv('LONGHAUL_STORE', w.at('my.db'));
    fs.symlinkSync('.env', w.at('alias'));
    for (const path of [...hidden, 'alias', 'DATA/new']) {
      for (const use of everyUse(w, path)) await expect(use()).rejects.toThrow(/hold secrets|own data/);
    }
    expect(await w.search({ pattern: 'secret' })).toBe('.env.example:1:secret');
  });

  test('a data folder or store that is set in code is refused too, with its side files', async () => {
    const hidden = [
      'state/store.db',
      'db/a.sqlite',
      'db/a.sqlite-wal',
      'other/lock',
      'b.db-journal',
      'chats.db',
      'login.json',
    ];
    const w = workspace(Object.fromEntries([...hidden, 'db/notes'].map((path) => [path, 'secret'])));
    fs.symlinkSync('root/db', w.at('../link'));
    new Agent({ provider: anthropic(), model: 'm', runtime: { home: w.at('state'), store: w.at('../link/a.sqlite') } });
    new SQLiteContextStore(w.at('chats.db'));
    codex({ authFile: w.at('login.json') });
    await connect({ home: w.at('other'), store: w.at('b.db') }).close();
    for (const path of [...hidden, 'b.db']) {
      for (const use of everyUse(w, path)) await expect(use()).rejects.toThrow('own data');
    }
    expect(await w.search({ pattern: 'secret' })).toBe('db/notes:1:secret');
  });

  test('.git and the config can be read but not changed', async () => {
    const w = workspace({ '.git/config': 'a', 'longhaul.config.ts': 'a' });
    fs.symlinkSync('.git', w.at('alias'));
    for (const path of [
      '.git/config',
      'x/.GIT',
      '.git./x',
      'alias/hooks/x',
      'longhaul.config.ts',
      'Longhaul.Config.JS',
    ]) {
      await expect(w.write({ path, content: 'b' })).rejects.toThrow('can run code');
      await expect(w.edit({ path, oldText: 'a', newText: 'b' })).rejects.toThrow('can run code');
    }
    expect(await w.read({ path: '.git/config' })).toBe('1\ta');
    await w.write({ path: '.gitignore', content: 'b' });
  });

  test('a FIFO hangs no tool', async () => {
    const w = workspace();
    execFileSync('mkfifo', [w.at('pipe')]);
    for (const use of everyUse(w, 'pipe').slice(0, 3)) await expect(use()).rejects.toThrow('regular file');
    expect(await w.search({ pattern: 'a' })).toBe('[Nothing found.]');
  });
});

describe('read', () => {
  test('gives ranges of lines, without the BOM and CRs', async () => {
    const w = workspace({ a: '\uFEFFa\r\nb\r\nc\r\n', empty: '' });
    expect(await w.read({ path: 'a', limit: 2 })).toBe(
      '1\ta\n2\tb\n[The file goes on. To continue, read with offset=3.]',
    );
    expect(await w.read({ path: 'a', offset: 3, limit: 1 })).toBe('3\tc');
    expect(await w.read({ path: 'a', offset: 9 })).toBe('[The file ends at line 3.]');
    expect(await w.read({ path: 'empty' })).toBe('[The file is empty.]');
  });

  test('following the notes yields the whole file, also within a huge line', async () => {
    const lines = [...Array.from({ length: 9000 }, (_, n) => `line ${n}`), `a${'😀'.repeat(70_000)}`, '', 'end'];
    const w = workspace({ a: lines.join('\r\n') });
    const seen: string[] = [];
    for (let next: any = {}; next;) {
      const page = await w.read({ path: 'a', ...next });
      expect(page.length).toBeLessThan(30_200);
      expect(page.isWellFormed()).toBe(true);
      for (const [, n, text] of page.matchAll(/^(\d+)\t(.*)$/gm)) seen[n - 1] = (seen[n - 1] ?? '') + text;
      const note = /offset=(\d+)(?: and column=(\d+))?/.exec(page);
      next = note && { offset: Number(note[1]), column: Number(note[2] ?? 1) };
    }
    expect(seen).toEqual(lines);
  });

  test('tells images, PDFs and other binaries apart by content', async () => {
    const png = Buffer.from('89504e470d0a1a0a00', 'hex');
    const w = workspace({ 'a.jpg': png, 'a.pdf': '%PDF-1.7', 'text.png': 'hi', 'a.bin': Buffer.alloc(9) });
    expect(await w.read({ path: 'a.jpg' })).toMatchObject([
      { type: 'file', file: { kind: 'image', mimeType: 'image/png', source: { data: png.toString('base64') } } },
    ]);
    expect(await w.read({ path: 'a.pdf' })).toMatchObject([{ file: { kind: 'document' } }]);
    expect(await w.read({ path: 'text.png' })).toBe('1\thi');
    expect(await w.read({ path: 'a.bin' })).toMatch(/binary file.* 9 bytes/);
  });

  test('gives an image that is too heavy for a model, since it is scaled later', async () => {
    const w = workspace({ a: Buffer.concat([Buffer.from('ffd8ff', 'hex'), Buffer.alloc(6e6)]) });
    expect((await w.read({ path: 'a' }))[0].file).toMatchObject({ mimeType: 'image/jpeg', size: 6e6 + 3 });
  });
});

describe('write and edit', () => {
  test('write makes folders, keeps the mode and swaps the file whole', async () => {
    const w = workspace();
    await w.write({ path: 'a/b/run', content: 'old' });
    fs.chmodSync(w.at('a/b/run'), 0o777);
    const reader = fs.openSync(w.at('a/b/run'), 'r');
    onTestFinished(() => fs.closeSync(reader));
    await w.write({ path: 'a/b/run', content: 'new' });
    expect([fs.readFileSync(reader, 'utf8'), w.text('a/b/run')]).toEqual(['old', 'new']);
    expect(fs.statSync(w.at('a/b/run')).mode & 0o777).toBe(0o777);
    expect(fs.readdirSync(w.at('a/b'))).toEqual(['run']);
  });

  test.each([
    ['a b', 'a', '$& $1 $$', '$& $1 $$ b'],
    ['\uFEFFa\r\nb\r\nc\r\n', 'a\nb', 'x\ny\nz', '\uFEFFx\r\ny\r\nz\r\nc\r\n'],
    ['a\r\nb', 'b', 'x\r\ny', 'a\r\nx\r\ny'],
    ['a\nb\r\nc\nd\r\n', 'b\nc', 'x\ny', 'a\nx\r\ny\nd\r\n'],
  ])('edit changes only the match in %j', async (before, oldText, newText, after) => {
    const w = workspace({ a: before });
    await w.edit({ path: 'a', oldText, newText });
    expect(w.text('a')).toBe(after);
  });

  test('edit refuses a missing or ambiguous match, and other encodings', async () => {
    const w = workspace({ a: 'aaa', latin: Buffer.from('aé', 'latin1'), wide: Buffer.from('a', 'utf16le') });
    const edit = (path, oldText, more = {}) => w.edit({ path, oldText, newText: 'b', ...more });
    await expect(edit('a', 'x')).rejects.toThrow('not in the file');
    await expect(edit('a', 'aa')).rejects.toThrow('more than once');
    for (const path of ['latin', 'wide']) await expect(edit(path, 'a')).rejects.toThrow('not UTF-8');
    expect(await edit('a', 'a', { replaceAll: true })).toContain('3 matches');
    expect(w.text('a')).toBe('bbb');
  });

  test('parallel edits of one file, also through a link, lose nothing', async () => {
    const marks = Array.from({ length: 20 }, (_, n) => `<${n}>`);
    const w = workspace({ a: marks.join('') });
    fs.symlinkSync('a', w.at('b'));
    await Promise.all(marks.map((oldText, n) => w.edit({ path: 'ab'[n % 2], oldText, newText: '.' })));
    expect(w.text('a')).toBe('.'.repeat(20));
  });
});

describe('a credential that the model reads as [redacted]', () => {
  const [first, second] = ['sk-ant-Zk3vQ9xT1mWp7LcR2bYd', 'sk-ant-Hn8sJ4uE6aGf0VqK5tXo'];
  for (const apiKey of [first, second]) anthropic({ apiKey });
  const config = `a:\r\n  key: ${first}\r\nb:\r\n  key: ${second}\r\nnote: [redacted]\r\n`;

  test('stays in a file that is written back, or edited around it', async () => {
    const w = workspace({ config });
    await w.write({ path: 'config', content: 'x:\n    key: [redacted]\ny:\n    key: [redacted]\n# [redacted]\n' });
    await w.edit({ path: 'config', oldText: 'y:\n    key: [redacted]', newText: 'z:\n  key: [redacted]' });
    expect(w.text('config')).toBe(`x:\n    key: ${first}\nz:\n  key: ${second}\n# [redacted]\n`);
  });

  test('is never overwritten with the mark, moved to another line or swapped for another', async () => {
    const w = workspace({ 'my config': config });
    const path = 'my config';
    for (const change of [
      () => w.write({ path, content: '{"a":"[redacted]","b":"[redacted]"}' }),
      () => w.write({ path, content: 'b:\n  key: [redacted]\n' }),
      () => w.edit({ path, oldText: 'a:\n  key: [redacted]', newText: 'a:\n  url: /?k=[redacted]' }),
      () => w.shell({ command: `echo 'key: [redacted]' > "my config"` }),
    ]) {
      await expect(change()).rejects.toThrow('stands for a credential');
    }
    expect(w.text(path)).toBe(config);
  });

  test('can be removed on purpose, and the mark is ordinary text in other files', async () => {
    const w = workspace({ config: `key: ${first}`, notes: 'old' });
    await w.edit({ path: 'config', oldText: '[redacted]', newText: '$KEY' });
    await w.write({ path: 'notes', content: 'Name: [redacted]\n' });
    await w.shell({ command: 'echo "[redacted]" >> notes' });
    expect([w.text('config'), w.text('notes')]).toEqual(['key: $KEY', 'Name: [redacted]\n[redacted]\n']);
  });
});

describe('list and search', () => {
  test('match globs, expressions and literals, outside .git and node_modules', async () => {
    const w = workspace({
      'a.ts': 'f(x)\r\n',
      'src/b.ts': '\nFX',
      'src/c.md': 'fx',
      '.git/d.ts': 'fx',
      'node_modules/e.ts': 'fx',
    });
    expect(await w.list()).toBe('a.ts\nsrc/');
    expect(await w.list({ glob: '*.ts' })).toBe('a.ts\nsrc/b.ts');
    expect(await w.list({ glob: './src/**/*.md' })).toBe('src/c.md');
    expect(await w.search({ pattern: 'f(x)' })).toBe('src/c.md:1:fx');
    expect(await w.search({ pattern: 'f(x)', literal: true })).toBe('a.ts:1:f(x)');
    expect(await w.search({ pattern: 'fx$', ignoreCase: true, glob: '*.ts' })).toBe('src/b.ts:2:FX');
    await expect(w.search({ pattern: '(' })).rejects.toThrow('Invalid regular expression');
  });

  test('many results come in pages, and a long line as an excerpt', async () => {
    const w = workspace({ a: 'match\n'.repeat(3000), b: `${'x'.repeat(99_999)}needle` });
    const first = await w.search({ pattern: 'match' });
    const rest = await w.search({ pattern: 'match', offset: Number(/offset=(\d+)/.exec(first)![1]) });
    expect(`${first}\n${rest}`.match(/^a:\d+/gm)).toEqual(Array.from({ length: 3000 }, (_, n) => `a:${n + 1}`));
    expect(await w.search({ pattern: 'needle' })).toMatch(/^b:1:.*column 99900\] x{100}needle$/);
  });

  test('a catastrophic expression or glob ends in an error', async () => {
    const w = workspace({ ['a'.repeat(200)]: `${'a'.repeat(99)}!` });
    await expect(w.search({ pattern: '(a+)+$' })).rejects.toThrow('too long');
    await expect(w.list({ glob: `${'*a'.repeat(20)}b` })).rejects.toThrow('too long');
  });
});
