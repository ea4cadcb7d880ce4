import { createHash } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { setImmediate as nextTurn } from 'node:timers/promises';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { ask, connect, frame, rawServer, results, SSE, user } from './helpers.js';

const folder = new URL('../../../shared/recorded-streams/', import.meta.url);
const read = (file) => readFileSync(new URL(file, folder), 'utf8');
const expected = existsSync(folder) ? JSON.parse(read('expected.json')) : {};
const sha256 = (text) => createHash('sha256').update(text).digest('hex');
const PROVIDER = {
  anthropic: 'anthropic',
  'openai-chat': 'openaiCompatible',
  'openai-responses': 'openai',
  gemini: 'google',
};
const REASONS = {
  stop: 'end_turn',
  stop_sequence: 'end_turn',
  completed: 'end_turn',
  STOP: 'end_turn',
  tool_calls: 'tool_use',
  length: 'max_tokens',
  incomplete: 'max_tokens',
  MAX_TOKENS: 'max_tokens',
};
const sizes = fc.sample(fc.oneof(fc.integer({ min: 1, max: 9 }), fc.integer({ min: 10, max: 900 })), {
  seed: 42,
  numRuns: 97,
});

function serve(file) {
  const lines = () => read(file).split('\n').filter(Boolean);
  const framed = file.endsWith('.sse') ? [read(file), '\n\n'] : lines().map((line) => frame(JSON.parse(line)));
  const bytes = Buffer.from(framed.join(''));
  return rawServer(async (response) => {
    response.writeHead(200, SSE);
    for (let at = 0, piece = 0; at < bytes.length; piece++)
      await nextTurn(response.write(bytes.subarray(at, (at += sizes[piece % sizes.length]))));
    response.end();
  });
}

/** The raw report of each API, as tokens in and out. */
function countsOf({ usageAtStart, usage }) {
  const raw = { ...usageAtStart, ...usage };
  const sum = (report, ...keys) => keys.reduce((total, key) => total + (report[key] ?? 0), 0);
  if (raw.promptTokenCount)
    return {
      in: sum(raw, 'promptTokenCount', 'toolUsePromptTokenCount'),
      out: sum(raw, 'candidatesTokenCount', 'thoughtsTokenCount'),
    };
  if (raw.prompt_tokens) return { in: raw.prompt_tokens, out: raw.total_tokens - raw.prompt_tokens };
  const reports = [raw, ...(raw.iterations ?? []).filter(({ type }) => type === 'compaction')];
  const total = (...keys) => reports.reduce((count, report) => count + sum(report, ...keys), 0);
  return {
    in: total('input_tokens', 'cache_read_input_tokens', 'cache_creation_input_tokens'),
    out: total('output_tokens'),
  };
}

const stringsIn = (value) =>
  typeof value === 'string' ? [value] : typeof value === 'object' ? Object.values(value ?? {}).flatMap(stringsIn) : [];

if (!existsSync(folder)) test.skip('recorded streams: ../shared/recorded-streams is absent', () => {});

test.each(Object.keys(expected))('%s is read and replayed', async (file) => {
  const want = expected[file];
  const server = await serve(file);
  const provider = connect(file.includes('codex') ? 'codex' : PROVIDER[want.api], server);
  if (want.error)
    return expect(ask(provider)).rejects.toMatchObject(
      file.includes('quota') ? { code: 'quota' } : { retryable: true },
    );

  const { text, content, finish, message } = await ask(provider);
  const parts = (type) => content.filter((part) => part.type === type);
  const calls = parts('tool-call');
  expect(sha256(text)).toBe(want.refusal ? sha256(want.refusal) : want.text.sha256);
  expect(
    sha256(
      parts('thinking')
        .map((part) => part.text ?? part.summary ?? '')
        .join(''),
    ),
  ).toBe(want.reasoning.sha256);
  expect(calls).toMatchObject(
    want.toolCalls.map(({ id, name, arguments: input }) => ({ ...(id && { id }), name, parameters: input ?? {} })),
  );
  expect(calls.map((call) => call.unparsedArguments)).toEqual(want.toolCalls.map((call) => call.unparsedArguments));
  expect(
    parts('provider-tool').filter(({ input, output }) => input !== undefined && output !== undefined),
  ).toHaveLength(want.serverToolCalls.length);
  expect(parts('text').flatMap((part) => part.citations ?? [])).toHaveLength(want.citations);
  const reason = want.refusal || want.blockReason ? 'refusal' : (REASONS[want.stopReason] ?? want.stopReason);
  expect(finish.reason).toBe(reason === 'end_turn' && calls.length ? 'tool_use' : reason);
  expect(finish.usage ?? { in: 0, out: 0 }).toMatchObject(countsOf(want));

  const next = calls.length ? results(...calls.map((call) => call.id)) : user('Next');
  await ask(provider, { messages: [user('Hi'), JSON.parse(JSON.stringify(message)), next] });
  const replayed = stringsIn(server.bodies[1]);
  expect(replayed.map(sha256)).toEqual(expect.arrayContaining(want.opaque.map((value) => value.sha256)));
  expect(replayed).toEqual(
    expect.arrayContaining((want.parts ?? []).flatMap((part) => /^message:(.+)/.exec(part)?.[1] ?? [])),
  );
});
