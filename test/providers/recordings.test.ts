import { createHash } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { ask, connect, frame, rawServer, results, SSE, user } from './helpers.js';

const folder = new URL('../../../shared/recorded-streams/', import.meta.url);
const read = (file) => readFileSync(new URL(file, folder), 'utf8');
const expected = existsSync(folder) ? JSON.parse(read('expected.json')) : {};
const files = Object.keys(expected).filter((file) => /^(anthropic|openai-chat)\//.test(file));
const sha256 = (text) => createHash('sha256').update(text).digest('hex');
const REASONS = { stop: 'end_turn', stop_sequence: 'end_turn', tool_calls: 'tool_use', length: 'max_tokens' };

function serve(file) {
  const lines = () => read(file).split('\n').filter(Boolean);
  const framed = file.endsWith('.sse') ? [read(file), '\n\n'] : lines().map((line) => frame(JSON.parse(line)));
  const bytes = Buffer.from(framed.join(''));
  return rawServer(async (response) => {
    response.writeHead(200, SSE);
    for (let at = 0; at < bytes.length; at += 211) await nextTurn(response.write(bytes.subarray(at, at + 211)));
    response.end();
  });
}

const stringsIn = (value) =>
  typeof value === 'string' ? [value] : typeof value === 'object' ? Object.values(value ?? {}).flatMap(stringsIn) : [];

if (!files.length) test.skip('recorded streams: ../shared/recorded-streams is absent', () => {});

test.each(files)('%s is read and replayed', async (file) => {
  const want = expected[file];
  const server = await serve(file);
  const provider = connect(want.api === 'anthropic' ? 'anthropic' : 'openaiCompatible', server);
  if (want.error) return expect(ask(provider)).rejects.toHaveProperty('retryable', true);

  const { text, content, finish, message } = await ask(provider);
  const parts = (type) => content.filter((part) => part.type === type);
  const calls = parts('tool-call');
  const thoughts = parts('thinking').map((part) => part.text ?? '');
  expect(sha256(text)).toBe(want.refusal ? sha256(want.refusal) : want.text.sha256);
  expect(sha256(thoughts.join(''))).toBe(want.reasoning.sha256);
  expect(calls).toMatchObject(
    want.toolCalls.map(({ arguments: input, ...call }) => ({ ...call, parameters: input ?? {} })),
  );
  expect(parts('provider-tool')).toMatchObject(
    want.serverToolCalls.map(({ arguments: input, ...call }) => ({ ...call, input, output: expect.anything() })),
  );
  expect(parts('text').flatMap((part) => part.citations ?? [])).toHaveLength(want.citations);
  expect(finish.reason).toBe(want.refusal ? 'refusal' : (REASONS[want.stopReason] ?? want.stopReason));
  const {
    input_tokens,
    prompt_tokens,
    cache_read_input_tokens = 0,
    cache_creation_input_tokens = 0,
  } = { ...want.usageAtStart, ...want.usage };
  const input = prompt_tokens ?? input_tokens + cache_read_input_tokens + cache_creation_input_tokens;
  expect(finish.usage.in).toBe(file.includes('compaction') ? input + 60_385 : input);

  const next = calls.length ? results(...calls.map((call) => call.id)) : user('Next');
  await ask(provider, { messages: [user('Hi'), message, next] });
  const replayed = stringsIn(server.bodies[1]).map(sha256);
  expect(replayed).toEqual(expect.arrayContaining(want.opaque.map((value) => value.sha256)));
});
