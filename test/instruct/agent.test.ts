import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Agent, anthropic, Instruct, InstructVariableError, openaiCompatible, type FileInfo } from 'longhaul';
import { startModelServer } from 'longhaul/testing';
import { expect, expectTypeOf, onTestFinished, test, vi } from 'vitest';
import { z } from 'zod';
import { call, logOf, runtime, scripted, simpleTool, until } from '../support/harness.js';

const city = z.object({ name: z.string(), size: z.number().default(1) });
const askFor = <Schema extends z.ZodType>(schema: Schema) => new Instruct({ prompt: 'Which?', schema });
const reference = (ref, kind: FileInfo['kind'] = 'text', mimeType = 'text/plain'): FileInfo => ({
  kind,
  name: `${ref}.file`,
  mimeType,
  source: { type: 'ref', ref },
});
const about = (file) => new Instruct({ prompt: 'Read' }).addFile(file);
const giving = (content) => vi.fn((_request) => ({ type: 'text' as const, content }));
const sent = (provider) => provider.requests.map(({ messages }) => JSON.stringify(messages));

test('a string is sent as written, and an Instruct as it was when sent', async () => {
  const { agent, provider } = scripted(['a', 'b']);
  const instruct = new Instruct({ prompt: 'Hi {{ who }}' }).addInput('who', 'Ada');
  agent.send(' {{ who }}\n');
  const { final } = agent.send(instruct);
  instruct.addInput('who', 'Bob').addContext('late');
  expect(await final).toMatchObject({ ok: true, response: 'b' });
  expect(provider.requests.map(({ messages }) => messages.at(-1)!.content)).toEqual([' {{ who }}\n', 'Hi Ada']);
  expect(provider.requests[1]!.outputSchema).toBeUndefined();
});

test('a missing variable or an inexpressible schema throws from send(), and queues nothing', async () => {
  const { agent } = scripted(['a']);
  expect(() => agent.send(new Instruct({ prompt: '{{ who }}' }))).toThrow(InstructVariableError);
  expect(() => agent.send(askFor(z.date()))).toThrow('cannot express');
  expect((await agent.snapshot()).messages).toEqual([]);
});

test("a send's metadata replaces the Instruct's", async () => {
  const { agent } = scripted(['a', 'b']);
  const instruct = new Instruct({ prompt: 'Hi', metadata: { from: 'instruct', more: 1 } });
  agent.send(instruct);
  agent.send(instruct, { metadata: { from: 'send' } });
  const { messages } = await agent.snapshot();
  expect(messages.flatMap((message) => (message.role === 'user' ? message.metadata : []))).toEqual([
    instruct.metadata,
    { from: 'send' },
  ]);
});

test('the last reply becomes a typed value, with defaults and transforms, also when the send is repeated', async () => {
  const script = [{ text: 'Looking.', ...call('find') }, '```json\n{"name":"Oslo"}\n```'];
  const { agent, provider } = scripted(script, { tools: [simpleTool('find', () => 'Oslo')] });
  const instruct = askFor(city.extend({ name: z.string().transform((name) => new Set([name])) }));
  for (let round = 0; round < 2; round++) {
    const { response } = await agent.send(instruct, { id: 'once' }).final;
    expectTypeOf(response).toEqualTypeOf<{ name: Set<string>; size: number } | undefined>();
    expect(response).toEqual({ name: new Set(['Oslo']), size: 1 });
  }
  expect(provider.requests.map(({ outputSchema }) => outputSchema?.required)).toEqual([['name'], ['name']]);
  expect(provider.requests[0]!.messages[0]!.content).toMatch(/^Which\?.*JSON.*"required":\["name"\]/s);
});

test.each([
  [z.null(), null],
  [z.boolean(), false],
  [z.number(), 0],
  [z.string(), ''],
  [z.array(z.enum(['a', 'b'])), ['b']],
])('a root that is not an object works by instruction alone: %#', async (schema, value) => {
  const { agent, provider } = scripted([JSON.stringify(value)]);
  expect(await agent.send(askFor(schema)).final).toMatchObject({ ok: true, response: value });
  expect(provider.requests[0]!.outputSchema).toBeUndefined();
});

test.each([
  ['It is Oslo.', 'not JSON'],
  ['{"name":4}', '/name must be string'],
  ['{"name":"Atlantis"}', 'must exist'],
])('the answer %j is a parse failure, is not retried and stays committed', async (answer, cause) => {
  const { agent, provider } = scripted([answer, 'plain']);
  const result = await agent.send(askFor(city.refine(({ name }) => name !== 'Atlantis', 'must exist'))).final;
  expect(result).toMatchObject({ ok: false, error: { kind: 'parse', message: expect.stringContaining(cause) } });
  expect(provider.requestCount).toBe(1);
  expect((await agent.snapshot()).messages).toMatchObject([{ role: 'user' }, { content: [{ text: answer }] }]);
  expect((await agent.send('Again').final).response).toBe('plain');
});

test('a refusal is reported by its stop reason, and is not parsed', async () => {
  const { agent } = scripted([{ text: 'I cannot.', stopReason: 'refusal' }]);
  expect(await agent.send(askFor(city)).final).toMatchObject({
    ok: true,
    stopReason: 'refusal',
    response: 'I cannot.',
  });
});

test("another service's schema is enforced, and an unusable one is refused before a model is asked", async () => {
  const { agent, provider, workflow } = scripted(['hello', '[1]', '["x"]']);
  await agent.send('Hi').final;
  const outcomeOf = async (id, schema) => {
    await workflow.signal('send', { id, message: 'Which?', schema });
    await until(() => workflow.query('outcome', id));
    return workflow.query('outcome', id);
  };
  const numbers = { type: 'array', items: { type: 'number' } };
  expect(await outcomeOf('a', { $ref: 'other.json' })).toMatchObject({
    ok: false,
    error: { message: expect.stringContaining('other.json') },
  });
  expect(provider.requestCount).toBe(1);
  expect(await outcomeOf('b', numbers)).toMatchObject({ ok: true, response: [1] });
  expect(await outcomeOf('c', numbers)).toMatchObject({ ok: false, error: { kind: 'parse' } });
});

test('the resolver runs for every request, and only the reference is kept anywhere', async () => {
  const fileResolver = giving('FILE-CONTENT');
  const tools = [simpleTool('fetch', () => [{ type: 'file', file: reference('tool-ref') }])];
  const { agent, provider, workflow } = scripted([call('fetch'), 'done'], { fileResolver, tools });
  expect((await agent.send(about(reference('user-ref'))).final).ok).toBe(true);
  expect(agent.fileResolver).toBe(fileResolver);
  expect(fileResolver.mock.calls.map(([{ ref }]) => ref)).toEqual(['user-ref', 'user-ref', 'tool-ref']);
  expect(fileResolver.mock.calls[0]![0]).toMatchObject({ provider: 'scripted', model: 'scripted', accepted: ['text'] });
  expect(sent(provider).map((text) => text.match(/FILE-CONTENT/g).length)).toEqual([1, 2]);

  const snapshot = JSON.stringify(await agent.snapshot());
  const log = JSON.stringify(await logOf(agent));
  await agent.close();
  const { events } = await workflow.fetchHistory();
  const bytesIn = (value) =>
    value instanceof Uint8Array
      ? Buffer.from(value).toString()
      : typeof value === 'object'
        ? Object.values(value ?? {})
            .map(bytesIn)
            .join()
        : value;
  const history = bytesIn(events);
  const storeFiles = readdirSync(runtime.home).filter((name) => /^store\.db(-wal)?$/.test(name));
  const stored = storeFiles.map((name) => readFileSync(join(runtime.home, name), 'latin1')).join();
  for (const [place, text] of Object.entries({ snapshot, log, history, stored })) {
    expect([place, text.includes('user-ref'), text.includes('FILE-CONTENT')]).toEqual([place, true, false]);
  }
});

test("a send's resolver replaces the agent's for that send only", async () => {
  const { agent, provider } = scripted(['a', 'b'], { fileResolver: giving('FROM-AGENT') });
  agent.send(about(reference('a')), { fileResolver: giving('FROM-SEND') });
  await agent.send('And now?').final;
  expect(sent(provider).map((text) => text.match(/FROM-\w+/g))).toEqual([['FROM-SEND'], ['FROM-AGENT']]);
});

test('a resolver that throws fails its turn once, and the session goes on', async () => {
  const fileResolver = vi.fn(() => Promise.reject(new Error('deleted')));
  const { agent, provider } = scripted(['fine'], { fileResolver });
  expect(await agent.send(about(reference('gone'))).final).toMatchObject({
    ok: false,
    error: { kind: 'model', code: 'file_unresolved', message: expect.stringContaining('deleted') },
  });
  expect(fileResolver).toHaveBeenCalledTimes(1);
  expect((await agent.send('Never mind').final).response).toBe('fine');
  expect(sent(provider)).toEqual([expect.stringContaining('is not available')]);
});

test('cancelling a turn aborts its resolver', async () => {
  const fileResolver = vi.fn((_request) => new Promise(() => {}));
  const handle = scripted([], { fileResolver }).agent.send(about(reference('slow')));
  await until(() => fileResolver.mock.calls.length);
  handle.cancel();
  await expect(handle.final).rejects.toMatchObject({ name: 'AbortError' });
  await until(() => fileResolver.mock.calls[0]![0].signal.aborted);
});

test.each([
  ['anthropic', anthropic, { output_config: { format: { type: 'json_schema', schema: { required: ['name'] } } } }],
  ['chat', openaiCompatible, { response_format: { json_schema: { strict: true, schema: { required: ['name'] } } } }],
])('%s gets a native schema and resolved files in a request that it accepts', async (_api, provider, native) => {
  const server = await startModelServer(['{"name":"Oslo"}', '{"counts":{"a":1}}']);
  onTestFinished(() => server.close());
  const data = 'iVBORw0KGgo=';
  const agent = new Agent({
    provider: provider({ baseURL: server.url, apiKey: 'test' }),
    model: 'model',
    runtime,
    fileResolver: () => ({ type: 'base64', data }),
  });
  const first = agent.send(askFor(city.pick({ name: true })).addFile(reference('map', 'image', 'image/png')));
  const second = agent.send(askFor(z.object({ counts: z.record(z.string(), z.number()) })));
  expect([(await first.final).response, (await second.final).response]).toEqual([
    { name: 'Oslo' },
    { counts: { a: 1 } },
  ]);
  expect(server.rejections).toEqual([]);
  expect(server.requests[0]!.body).toMatchObject(native);
  expect(server.requests[0]!.rawBody).toContain(data);
  expect(server.requests[1]!.rawBody).not.toContain('json_schema');
});
