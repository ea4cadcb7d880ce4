import { RetryableToolError, tool, toolContext, ToolFatalError } from 'longhaul';
import { expect, test } from 'vitest';
import { z } from 'zod';
import { call, errorOf, resultsOf, scripted, simpleTool } from '../support/harness.js';

async function resultsFor(tools, toolCalls) {
  const { agent, workflow } = scripted([{ toolCalls }, 'done'], { tools });
  const result = await agent.send('go').final;
  return { result, workflow, results: resultsOf((await agent.snapshot()).messages) };
}

test("the model's mistakes and ordinary throws go back to it as results", async () => {
  const strict = tool({
    name: 'strict',
    description: '',
    schema: z.object({ n: z.number() }),
    execute: () => Promise.reject(new Error('boom')),
  });
  const calls = [
    { name: 'nope' },
    { name: 'strict', input: { n: 'x' } },
    { name: 'strict', rawArguments: '{n' },
    { name: 'strict', input: { n: 1 } },
  ];
  const { result, results } = await resultsFor([strict], calls);
  expect(result.ok).toBe(true);
  expect(results.map((item) => errorOf(item).type)).toEqual([
    'unknown_tool',
    'invalid_input',
    'invalid_input',
    'execution',
  ]);
});

test('RetryableToolError is retried with the same key, up to maxAttempts', async () => {
  const seen = [];
  const flaky = ({ okAt }) => {
    const { attempt, idempotencyKey } = toolContext();
    seen.push([okAt, attempt, idempotencyKey]);
    if (attempt < okAt) throw new RetryableToolError('busy', { retryAfterMs: 1 });
    return 'through';
  };
  const calls = [2, 9].map((okAt) => ({ name: 'flaky', input: { okAt } }));
  const { results } = await resultsFor([simpleTool('flaky', flaky, { retry: { maxAttempts: 3 } })], calls);
  expect([results[0].content, errorOf(results[1]).message]).toEqual(['through', 'busy']);
  expect(seen.filter(([okAt]) => okAt === 9).map(([, attempt]) => attempt)).toEqual([1, 2, 3]);
  expect(new Set(seen.map(([, , key]) => key)).size).toBe(2);
});

test('ToolFatalError ends the turn as a tool failure, with every call answered', async () => {
  const tools = [
    simpleTool('fatal', () => Promise.reject(new ToolFatalError('no disk'))),
    simpleTool('fine', () => 'ok'),
  ];
  const { result, results } = await resultsFor(tools, [{ name: 'fatal' }, { name: 'fine' }]);
  expect(result.error).toMatchObject({ kind: 'tool', message: 'no disk', toolName: 'fatal' });
  expect(results).toHaveLength(2);
});

test('after a timeout only an idempotent tool runs again', async () => {
  const runs = { once: 0, safe: 0 };
  const hangFirst = (name, options) =>
    simpleTool(name, () => (runs[name]++ ? 'ok' : new Promise(() => {})), { timeout: 50, ...options });
  const { results } = await resultsFor(
    [hangFirst('once'), hangFirst('safe', { idempotent: true })],
    [{ name: 'once' }, { name: 'safe' }],
  );
  expect(runs).toEqual({ once: 1, safe: 2 });
  expect([errorOf(results[0]).message, results[1].content]).toEqual([
    expect.stringContaining('outcome is unknown'),
    'ok',
  ]);
});

test(
  'a tool that blocks the event loop past every heartbeat timeout is not taken for lost',
  { tags: ['slow'] },
  async () => {
    let runs = 0;
    const block = () => (runs++, Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 6000), 'finished');
    const { results } = await resultsFor([simpleTool('block', block)], [{ name: 'block' }]);
    expect([runs, results[0].content]).toEqual([1, 'finished']);
  },
);

test('results that JSON or a provider would choke on leave the session usable', async () => {
  const circular = {};
  circular.self = circular;
  const values = [circular, { n: 10n ** 30n }, 'a\0b', 'half \ud800', undefined];
  const calls = values.map((_, index) => ({ name: 'odd', input: { index } }));
  const { result, results } = await resultsFor([simpleTool('odd', ({ index }) => values[index])], calls);
  expect([result.ok, errorOf(results[0]).type]).toEqual([true, 'invalid_result']);
  expect(results.slice(1).map(({ content }) => content)).toEqual([`{"n":"${10n ** 30n}"}`, 'a\0b', 'half \ufffd', '']);
});

test("two agents of one program never get each other's calls", async () => {
  const agents = ['a', 'b', 'c'].map((name) => {
    const script = ({ messages }) =>
      messages.length < 7
        ? call('who')
        : resultsOf(messages)
            .map(({ content }) => content)
            .join('');
    return scripted(script, { tools: [simpleTool('who', () => name)] }).agent;
  });
  const results = await Promise.all(agents.map((agent) => agent.send('go').final));
  expect(results.map(({ response }) => response)).toEqual(['aaa', 'bbb', 'ccc']);
});
