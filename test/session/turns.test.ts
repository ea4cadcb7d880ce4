import { setImmediate } from 'node:timers/promises';
import { Transcript } from 'longhaul';
import { expect, test } from 'vitest';
import {
  call,
  errorOf,
  gate,
  logOf,
  resultsOf,
  scripted,
  simpleTool,
  store,
  textOfTurn,
  until,
} from '../support/harness.js';

test('a turn streams, calls a tool and commits a valid conversation', async () => {
  const script = [
    { text: 'Looking.', ...call('lookup', { id: 7 }), usage: { in: 5, out: 2 } },
    { text: 'It is paid.', usage: { in: 9, out: 3 } },
  ];
  const { agent, events } = scripted(script, { tools: [simpleTool('lookup', ({ id }) => ({ id, paid: true }))] });
  const result = await agent.send('Check it.').final;

  expect(result).toMatchObject({
    ok: true,
    response: 'It is paid.',
    stopReason: 'end_turn',
    usage: { in: 14, out: 5 },
  });
  expect(result.turn.parts.map(({ type }) => type)).toEqual(['text', 'action', 'text']);
  const { messages } = await agent.snapshot();
  expect(messages.map(({ role }) => role)).toEqual(['user', 'assistant', 'tool', 'assistant']);
  expect(resultsOf(messages)[0].content).toBe('{"id":7,"paid":true}');
  expect(await (await store()).archive(agent.sessionId)).toEqual(messages);
  expect(events.map(({ offset }) => offset)).toEqual(events.map((_, index) => index));
  expect(await logOf(agent)).toEqual(events);
});

test('sends run first in, first out', async () => {
  const { agent } = scripted(({ messages }) => `re ${messages.at(-1).content}`);
  const results = await Promise.all(['a', 'b', 'c', 'd'].map((text) => agent.send(text).final));
  expect(results.map(({ response }) => response)).toEqual(['re a', 're b', 're c', 're d']);
  expect((await agent.snapshot()).messages.filter(({ role }) => role === 'user').map(({ content }) => content)).toEqual(
    ['a', 'b', 'c', 'd'],
  );
});

test('the calls of one reply run together and commit in call order', async () => {
  const second = gate();
  const tools = [
    simpleTool('slow', () => second.reached.then(() => 'one')),
    simpleTool('fast', () => (void second.pass(), 'two')),
  ];
  const { agent } = scripted([{ toolCalls: [{ name: 'slow' }, { name: 'fast' }] }, 'done'], { tools });
  await agent.send('go').final;
  expect(resultsOf((await agent.snapshot()).messages).map(({ content }) => content)).toEqual(['one', 'two']);
});

test('parallelToolCalls: false runs them one by one', async () => {
  const order = [];
  const work = simpleTool('work', async ({ n }) => {
    order.push(`start ${n}`);
    for (let tick = 0; tick < 2000; tick++) await setImmediate();
    order.push(`end ${n}`);
  });
  const toolCalls = [1, 2, 3].map((n) => ({ name: 'work', input: { n } }));
  await scripted([{ toolCalls }, 'done'], { tools: [work], parallelToolCalls: false }).agent.send('go').final;
  expect(order).toEqual(['start 1', 'end 1', 'start 2', 'end 2', 'start 3', 'end 3']);
});

test('a refusal is an answer, and pause_turn continues the turn', async () => {
  const { agent } = scripted([
    { text: 'No.', stopReason: 'refusal' },
    { text: 'Hold on.', stopReason: 'pause_turn' },
    'Done.',
  ]);
  expect(await agent.send('a').final).toMatchObject({ ok: true, response: 'No.', stopReason: 'refusal' });
  expect(await agent.send('b').final).toMatchObject({ ok: true, response: 'Done.' });
});

test('a truncated reply fails the turn, runs none of its calls and leaves the session usable', async () => {
  let runs = 0;
  const toolCalls = [{ name: 'pay' }, { name: 'pay', rawArguments: '{"amount": 1' }];
  const { agent } = scripted([{ toolCalls, stopReason: 'max_tokens' }, 'fine'], {
    tools: [simpleTool('pay', () => runs++)],
  });
  expect((await agent.send('a').final).error).toMatchObject({ kind: 'model', code: 'max_tokens' });
  expect((await agent.send('b').final).response).toBe('fine');
  expect(runs).toBe(0);
  expect(resultsOf((await agent.snapshot()).messages).map((result) => errorOf(result).type)).toEqual([
    'not_run',
    'not_run',
  ]);
});

test('maxSteps ends a turn that would go on for ever', async () => {
  const { agent, provider } = scripted(() => call('again'), { tools: [simpleTool('again', () => 'ok')], maxSteps: 3 });
  expect((await agent.send('go').final).error).toMatchObject({ kind: 'model', code: 'max_steps' });
  expect(provider.requests).toHaveLength(3);
  expect((await agent.snapshot()).messages.at(-1).role).toBe('tool');
});

test('a repeated send id starts nothing, and a reused one is an error', async () => {
  const held = gate();
  const { agent, provider } = scripted([{ text: 'first', wait: held.opened }]);
  const handles = [agent.send('pay', { id: 'p' }), agent.send('pay', { id: 'p' })];
  await expect(agent.send('other', { id: 'p' }).final).rejects.toMatchObject({ code: 'SEND_ID_CONFLICT' });
  held.open();
  for (const { final } of handles) expect((await final).response).toBe('first');
  await agent.close();
  expect((await agent.send('pay', { id: 'p' }).final).response).toBe('first');
  await expect(agent.send('other', { id: 'p' }).final).rejects.toMatchObject({ code: 'SEND_ID_CONFLICT' });
  expect(provider.requests).toHaveLength(1);
});

test('a send that passes its timeout fails, queued or active', async () => {
  const { agent } = scripted([{ text: 'so far', stall: true }, 'next']);
  const [active, queued] = [agent.send('a', { timeout: '2s' }), agent.send('b', { timeout: 100 })];
  expect(await queued.final).toMatchObject({ error: { code: 'timeout' }, turn: undefined });
  expect((await active.final).error.code).toBe('timeout');
  expect((await agent.send('c').final).response).toBe('next');
});

test('an empty message is refused at once', () => {
  expect(() => scripted([]).agent.send('  ')).toThrow('the message is empty');
});

test('a retried attempt is void for live, reconnecting and late readers', async () => {
  const words = (word) => ({ text: Array(30).fill(`${word} `), delayMs: 1 });
  const { agent, events } = scripted([
    { ...words('lost'), cut: true },
    { text: 'also lost', error: { status: 529, retryAfterMs: 1 } },
    words('kept'),
  ]);
  const { response, turn } = await agent.send('go').final;
  expect(textOfTurn(turn)).toBe(response);
  expect(events.filter(({ type }) => type === 'step:reset')).toHaveLength(2);
  for (const cut of [0, 10, 45, events.length]) {
    const transcript = new Transcript();
    events.slice(0, cut).forEach((event) => transcript.apply(event));
    for await (const event of agent.events({ from: cut, follow: false })) transcript.apply(event);
    expect(textOfTurn(transcript.getTurn(turn.id))).toBe('kept '.repeat(30));
  }
});

test('a bad key fails at once, and maxAttempts bounds the rest', async () => {
  const { agent, provider } = scripted((_, index) => ({ error: { status: index ? 500 : 401, retryAfterMs: 1 } }), {
    retry: { maxAttempts: 3 },
  });
  expect((await agent.send('a').final).error.code).toBe('auth');
  expect(provider.requests).toHaveLength(1);
  expect((await agent.send('b').final).error).toMatchObject({
    code: 'server_error',
    message: expect.stringContaining('3 attempts'),
  });
  expect(provider.requests).toHaveLength(4);
});

test("a rate limit waits for the provider's own delay", async () => {
  const { agent, workflow, events, seen } = scripted([{ error: { status: 429, retryAfterMs: 600_000 } }]);
  agent.send('a');
  await seen('step:reset');
  const { retryInMs } = events.find(({ type }) => type === 'step:reset');
  expect([retryInMs >= 600_000, retryInMs <= 615_000]).toEqual([true, true]);
  const pending = async () => (await workflow.describe()).raw.pendingActivities[0];
  await until(async () => (await pending()).lastFailure);
  expect(Number((await pending()).nextAttemptScheduleTime.seconds) * 1000).toBeGreaterThan(Date.now() + 500_000);
  await agent.stop();
});

test('a stalled stream is retried', async () => {
  const { agent } = scripted([{ text: 'hm', stall: true }, 'awake'], { retry: { stallTimeout: 200 } });
  expect((await agent.send('a').final).response).toBe('awake');
});

test("a run's event count does not depend on its token count", async () => {
  const historyLength = async (tokens) => {
    const { agent, workflow } = scripted([{ text: Array(tokens).fill('word '), delayMs: 800 / tokens }], {
      model: `slow-${tokens}`,
    });
    await agent.send('go').final;
    await agent.close();
    return (await workflow.fetchHistory()).events.length;
  };
  // A local activity that is slow on a busy machine adds a few.
  expect(Math.abs((await historyLength(800)) - (await historyLength(2)))).toBeLessThan(20);
});
