import { anthropic, createAgentTool, promptCompactor, RetryableToolError } from 'longhaul';
import { expect, test } from 'vitest';
import { modelServer } from '../providers/helpers.js';
import { call, gate, logOf, scripted, scriptedConfig, simpleTool, until } from '../support/harness.js';

const QUESTION = 'word '.repeat(800);
const usageOfCancelled = (handle) => (handle.cancel(), handle.final.catch((error) => error).then(({ usage }) => usage));

test('a cancelled stream is counted and priced, and marked as an estimate', async () => {
  const server = await modelServer([{ text: 'One two three four five six seven eight.', stall: true }]);
  const provider = anthropic({ baseURL: server.url, apiKey: 'test' });
  const { agent, seen } = scripted([], { provider, model: 'claude-sonnet-5-5' });
  const handle = agent.send(QUESTION);
  await seen('text:delta');
  const usage = await usageOfCancelled(handle);
  expect([usage.in > 500, usage.out > 0, usage.cost > 0, usage.estimated]).toEqual([true, true, true, true]);
  expect((await agent.status()).usage).toEqual(usage);
});

test('a stream that was cut is counted beside its retry, and a request that was turned down is not', async () => {
  const answer = { text: 'Whole.', usage: { in: 10_000, out: 100 } };
  const usageAfter = async (first) => (await scripted([first, answer]).agent.send(QUESTION).final).usage;
  const cut = await usageAfter({ text: 'Half of it', cut: true });
  expect([cut.in > 10_500, cut.out > 100, cut.estimated]).toEqual([true, true, true]);
  const turnedDown = await usageAfter({ error: { status: 529 } });
  expect([turnedDown.in, turnedDown.out, turnedDown.estimated]).toEqual([10_000, 100, undefined]);
});

test('a turn that fails counts its attempts', async () => {
  const { agent } = scripted(() => ({ text: 'Half of it', cut: true }), { retry: { maxAttempts: 2 } });
  const { error, usage } = await agent.send(QUESTION).final;
  expect([error.code, usage.in > 1500, usage.estimated]).toEqual(['cut_stream', true, true]);
});

test('what a tool reports is counted across its retries, and after a cancel', async () => {
  const held = gate();
  let runs = 0;
  const search = simpleTool('search', async (_input, { reportUsage }) => {
    reportUsage({ in: 1000, out: 0 });
    if (++runs === 1) throw new RetryableToolError('Busy.');
    await held.pass();
  });
  const { agent } = scripted([{ ...call('search'), usage: { in: 1, out: 1 } }], { tools: [search] });
  const handle = agent.send('Go.');
  await held.reached;
  expect((await usageOfCancelled(handle)).in).toBe(2001);
});

test('a cancelled tree of sub-agents reports all that it was billed', async () => {
  const WIDTH = 3;
  const held = gate();
  let waiting = 0;
  const billed = { in: 100, out: 1 };
  const above = (agent) =>
    scriptedConfig(
      () => ({ toolCalls: Array(WIDTH).fill({ name: 'helper', input: { task: 'Go.' } }), usage: billed }),
      {
        tools: [createAgentTool({ name: 'helper', description: '', agent })],
      },
    );
  const leaf = scriptedConfig(() => ({ ...call('work'), usage: billed }), {
    tools: [simpleTool('work', () => (waiting++, held.opened))],
  });
  const handle = scripted([], above(above(leaf))).agent.send('Go.');
  await until(() => waiting === WIDTH ** 2);
  const agents = 1 + WIDTH + WIDTH ** 2;
  expect(await usageOfCancelled(handle)).toMatchObject({ in: 100 * agents, out: agents });
});

test('an automatic compaction that fails is not tried at every step, and its cost is counted', async () => {
  const STEPS = 8;
  let summaries = 0;
  const script = ({ tools, messages }) => {
    if (!tools.length) return (summaries++, { text: '', usage: { in: 5000, out: 0 } });
    return { ...(messages.length < 2 * STEPS - 1 ? call('work') : { text: 'Done.' }), usage: { in: 500, out: 1 } };
  };
  const { agent } = scripted(script, {
    tools: [simpleTool('work', () => 'word '.repeat(500))],
    compaction: promptCompactor({ thresholdTokens: 400 }),
    retry: { maxAttempts: 1 },
  });
  const { response, usage } = await agent.send('Go.').final;
  const failures = (await logOf(agent)).filter(({ type }) => type === 'compaction:error');
  expect([response, failures.length]).toEqual(['Done.', 1]);
  expect(usage.in).toBe(500 * STEPS + 5000 * summaries);
});
