import { context, propagation, trace } from '@opentelemetry/api';
import { BasicTracerProvider, InMemorySpanExporter, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-base';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { ask, connect, frame, modelServer, rawServer, replay, results, SSE, user } from './helpers.js';

const COMPATIBLE = ['openaiCompatible', 'openai', 'anthropic'];

describe.each(COMPATIBLE)('<think> tags on %s', (name) => {
  async function partsOf(reply) {
    const { content } = await ask(connect(name, await modelServer([reply])));
    return content.filter(({ text }) => text).map(({ type, text }) => [type, text]);
  }

  test('hold reasoning, wherever the chunks end', async () => {
    const whole = '\n<think>Is 1 < 2?</think>\n\n{"urgency":"high"}';
    for (const size of [1, 2, 3, 5, 11, whole.length]) {
      const text = whole.match(new RegExp(`.{1,${size}}`, 'gs'));
      expect(await partsOf({ text })).toEqual([
        ['thinking', 'Is 1 < 2?'],
        ['text', '{"urgency":"high"}'],
      ]);
    }
  });

  test.each(['Models write <think>this</think> first.', '<thin', ' <b>Bold</b>', '<think> opens reasoning.'])(
    'leave the answer %j whole',
    async (answer) => {
      expect((await partsOf({ text: answer.split('') })).at(-1)).toEqual(['text', answer]);
    },
  );

  test('that the output limit left open hold no answer', async () => {
    expect(await partsOf({ text: '<think>Well </th', stopReason: 'max_tokens' })).toEqual([['thinking', 'Well </th']]);
  });

  test('before a call leave a conversation that the API takes back', async () => {
    const server = await modelServer([{ text: '<think>Look.</think>', toolCalls: [{ name: 'look', id: 'c' }] }, 'ok']);
    const provider = connect(name, server);
    const { message } = await ask(provider);
    expect((await ask(provider, { messages: [user('Hi'), message, results('c')] })).text).toBe('ok');
    expect(server.requests[1].rawBody).not.toContain('<think>');
  });
});

async function failureOf(name, status, error) {
  const server = await rawServer((response) => {
    response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify({ error }));
  });
  return ask(connect(name, server)).catch((failure) => failure);
}

test.each([
  ['context_overflow', 400, "The input (9000 tokens) is longer than the model's context length (8192 tokens)."],
  ['context_overflow', 400, 'The number of tokens to keep from the initial prompt is greater than the context length'],
  ['context_overflow', 400, 'Invalid request: Your request exceeded model token limit: 262144'],
  ['context_overflow', 400, 'Input is too long for requested model.'],
  ['quota', 400, 'You have reached your specified API usage limits. You will regain access on 2027-02-01.'],
  ['quota', 400, 'You have reached your specified workspace API usage limits.'],
  ['quota', 400, 'Billing hard limit has been reached'],
  ['quota', 400, 'Budget has been exceeded! Current cost: 11, Max budget: 10'],
  ['quota', 403, 'Key limit exceeded (monthly limit)'],
  ['quota', 429, 'Your project has exceeded its monthly spending cap.'],
  ['quota', 429, 'Your team has either used all available credits or reached its monthly spending limit.'],
  ['rate_limit', 429, 'You exceeded your current quota, please check your plan and billing details.'],
  ['malformed_reply', 500, 'Failed to parse input at pos 22: the context length'],
  ['invalid_request', 400, 'max_tokens is above the output token limit of this model'],
])('%s is the code for a %i that says %j', async (code, status, message) => {
  for (const name of ['anthropic', 'openaiCompatible']) {
    expect(await failureOf(name, status, { message })).toMatchObject({ code, status });
  }
});

test('an error shows the blocks that the API names, and what a gateway passes on', async () => {
  const details = { error_code: 'media_processing_failed', paths: ['messages.2.content.1'] };
  const refusal = await failureOf('anthropic', 400, { message: 'Could not process image. '.repeat(40), details });
  expect(refusal.message).toContain('messages.2.content.1');
  const metadata = { raw: '{"error":{"message":"prompt is too long"}}' };
  const passedOn = await failureOf('openaiCompatible', 400, { message: 'Provider returned error', metadata });
  expect(passedOn.code).toBe('context_overflow');
});

async function countsBeforeFailure(provider, fields = {}) {
  const counts = [];
  const asking = ask(provider, fields, (event) => event.type === 'usage' && counts.push(event.usage));
  await expect(asking).rejects.toHaveProperty('name', 'ProviderError');
  return counts.at(-1);
}

test('the input of an Anthropic stream that breaks off is reported', async () => {
  const server = await modelServer([{ text: 'Half', usage: { in: 900, out: 5, cachedIn: 800 }, cut: true }]);
  expect(await countsBeforeFailure(connect('anthropic', server))).toEqual({ in: 900, out: 0, cachedIn: 800 });
});

const usage = { input_tokens: 70, output_tokens: 9 };
test.each([
  [
    'anthropic',
    [{ type: 'message_delta', delta: { stop_reason: 'schema_enforcement_failed' }, usage }, { type: 'message_stop' }],
  ],
  ['openai', [{ type: 'response.failed', response: { error: { code: 'server_error' }, usage } }]],
  ['openaiCompatible', [{ choices: [{ finish_reason: 'error' }], usage: { prompt_tokens: 70, completion_tokens: 9 } }]],
  [
    'google',
    [
      {
        candidates: [{ finishReason: 'MALFORMED_FUNCTION_CALL' }],
        usageMetadata: { promptTokenCount: 70, candidatesTokenCount: 9 },
      },
    ],
  ],
])('%s reports what a failed reply was billed', async (name, events) => {
  expect(await countsBeforeFailure(connect(name, await replay(events)), { stop: 'END' })).toMatchObject({
    in: 70,
    out: 9,
  });
});

test.each([...COMPATIBLE, 'google'])('no timer of the SDK behind %s ends a silence of an hour', async (name) => {
  let arrived;
  const held = new Promise((resolve) => (arrived = resolve));
  const server = await rawServer((response) => arrived(response));
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
  onTestFinished(() => vi.useRealTimers());
  let pinged;
  const streaming = new Promise((resolve) => (pinged = resolve));
  const outcome = ask(connect(name, server), {}, pinged).catch((error) => error);
  const response = await held;
  vi.advanceTimersByTime(3_600_000);
  response.writeHead(200, SSE).write(frame({ type: 'ping' }));
  await Promise.race([streaming, outcome]);
  vi.advanceTimersByTime(3_600_000);
  response.end();
  expect(await outcome).toHaveProperty('code', 'cut_stream');
});

test("Anthropic's SDK makes no span of its own, and sends no trace context", async () => {
  const exporter = new InMemorySpanExporter();
  trace.setGlobalTracerProvider(new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }));
  propagation.setGlobalPropagator({
    inject: (_context, headers, setter) => setter.set(headers, 'traceparent', 'ours'),
    extract: () => context.active(),
    fields: () => ['traceparent'],
  });
  onTestFinished(() => [trace, propagation].forEach((api) => api.disable()));
  const server = await modelServer(['ok']);
  await ask(connect('anthropic', server));
  expect(exporter.getFinishedSpans().map((span) => span.name)).toEqual([]);
  expect(server.requests[0].headers).not.toHaveProperty('traceparent');
});
