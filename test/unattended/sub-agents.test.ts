import { randomUUID } from 'node:crypto';
import { createAgentTool, sleep } from 'longhaul';
import { expect, test } from 'vitest';
import {
  call,
  errorOf,
  fleet,
  gate,
  pendingOf,
  resultsOf,
  scripted,
  scriptedConfig,
  simpleTool,
  store,
  temporal,
  until,
} from '../support/harness.js';

const usage = { in: 10, out: 0 };
const oneCall =
  (name, input = {}) =>
  ({ messages }) => ({
    usage,
    ...(messages.at(-1).role === 'tool' ? { text: `got ${resultsOf(messages).at(-1).content}` } : call(name, input)),
  });
const delegate = (agent, name = 'helper') => createAgentTool({ name, description: '', agent });
const childrenOf = async ({ sessionId }) => (await store()).listSessions({ parent: sessionId });

test('events nest, approvals surface at the root, and usage adds up, two levels down', async () => {
  const inner = scriptedConfig(oneCall('pay'), { tools: [simpleTool('pay', () => 'paid', { needsApproval: true })] });
  const middle = scriptedConfig(oneCall('inner', { task: 'Pay' }), { tools: [delegate(() => inner, 'inner')] });
  const notices = [];
  const { agent } = scripted(oneCall('helper', { task: 'Go' }), {
    tools: [delegate(middle)],
    onApproval: (notice) => notices.push(notice),
  });
  const { final } = agent.send('go');
  const [approval] = await pendingOf(agent);
  await until(() => notices.length);
  expect(notices).toMatchObject([{ id: approval.id, tool: 'pay', sessionId: agent.sessionId }]);
  await agent.approve(approval.id, { approved: true });
  const { response, turn, usage: total } = await final;
  expect([response, total.in]).toEqual(['got got got paid', 60]);
  const below = ({ parts: [action] }) => action.detail.children[1];
  expect([turn.parts[0].kind, below(below(turn)).parts.map((part) => part.text ?? part.status)]).toEqual([
    'agent',
    ['complete', 'got paid'],
  ]);

  const [child] = await childrenOf(agent);
  const [grandchild] = await childrenOf(child);
  await agent.delete();
  expect(await (await store()).session(grandchild.sessionId)).toBeUndefined();
});

test('a gated tool, a sub-agent and a plain tool in one reply each end once, and a failed child is an error result', async () => {
  const runs = [];
  const count = (name, options) => simpleTool(name, () => runs.push(name), options);
  const tools = [
    count('gated', { needsApproval: true }),
    count('plain'),
    delegate(scriptedConfig([{ error: { status: 401 } }])),
  ];
  const { agent, seen } = scripted(
    [{ toolCalls: [{ name: 'gated' }, { name: 'helper', input: { task: 'x' } }, { name: 'plain' }] }, 'done'],
    { tools },
  );
  const { final } = agent.send('go');
  await Promise.all([seen('action:error'), seen('action:complete')]);
  await agent.approve((await pendingOf(agent))[0].id, { approved: true });
  expect([(await final).ok, runs, errorOf(resultsOf(agent.messages)[1]).type]).toEqual([
    true,
    ['plain', 'gated'],
    'sub_agent',
  ]);
});

test("cancel reaches a child's stream, and a child that is terminated does not hold its parent up", async () => {
  const child = scriptedConfig(() => ({ text: 'thinking', stall: true }));
  const { agent } = scripted(oneCall('helper', { task: 'x' }), { tools: [delegate(child)] });
  const cancelled = agent.send('one');
  await until(() => child.provider.requestCount);
  cancelled.cancel();
  await expect(cancelled.final).rejects.toThrow('cancelled');
  expect(child.provider.requests[0].signal.aborted).toBe(true);

  const { final } = agent.send('two');
  await until(() => child.provider.requestCount === 2);
  await temporal.workflow.getHandle(child.provider.requests[1].sessionId).terminate();
  expect((await final).response).toContain('was ended');
});

test('depth and fan-out are bounded', async () => {
  const deep = scriptedConfig(oneCall('helper', { task: 'x' }), { tools: [delegate(() => deep)] });
  expect((await scripted([], deep).agent.send('go').final).response).toMatch(/^(got ){6}.*at most 5 deep/);

  const toolCalls = Array(33).fill({ name: 'helper', input: { task: 'x' } });
  const { agent } = scripted([{ toolCalls }, 'done'], { tools: [delegate(scriptedConfig(() => 'ok'))] });
  await agent.send('go').final;
  expect(resultsOf(agent.messages).map(({ isError }) => !!isError)).toEqual([...Array(32).fill(false), true]);
});

test('a recursive fan-out under one budget overshoots by at most one call for each running agent', async () => {
  let [calls, running, mostRunning] = [0, 0, 0];
  const script = async () => {
    calls++;
    mostRunning = Math.max(mostRunning, ++running);
    await new Promise((resolve) => setTimeout(resolve, 100)).finally(() => running--);
    return { usage, toolCalls: Array(3).fill({ name: 'helper', input: { task: 'x' } }) };
  };
  const recursive = scriptedConfig(script, { tools: [delegate(() => recursive)] });
  const { error, usage: total } = await scripted([], { ...recursive, budget: { tokens: 60 } }).agent.send('go').final;
  expect([error.code, total.in]).toEqual(['budget', calls * 10]);
  expect(calls).toBeGreaterThanOrEqual(6);
  expect(calls).toBeLessThanOrEqual(6 + mostRunning);
});

test('a budget is for each send or for the session, counts compaction, and outlives the workflow', async () => {
  const tools = [simpleTool('t', () => 'ok')];
  const perSend = scripted(() => call('t'), { tools, budget: { steps: 2 } });
  for (const text of ['a', 'b']) expect((await perSend.agent.send(text).final).error.code).toBe('budget');
  expect(perSend.provider.requestCount).toBe(4);

  const { agent, provider } = scripted(() => ({ text: 'ok', usage: { in: 1e6, out: 0 } }), {
    budget: { usd: 3, per: 'session' },
    prices: { scripted: { input: 1, output: 1 } },
  });
  agent.setCompaction({
    compact: async ({ messages }, context) => (await context.generate({ messages }), { messages }),
  });
  await agent.send('a').final;
  await agent.compact();
  await agent.close();
  expect([(await agent.send('b').final).ok, (await agent.send('c').final).error.code, provider.requestCount]).toEqual([
    true,
    'budget',
    3,
  ]);
});

test('a dollar budget needs a price, for the agent at once and for a sub-agent before its first request', async () => {
  expect(() => scripted([], { budget: { usd: 1 } })).toThrow('prices: { "scripted"');
  const child = scriptedConfig(['never'], { model: 'unpriced' });
  const config = { tools: [delegate(child)], budget: { usd: 1 }, prices: { scripted: { input: 1, output: 1 } } };
  expect((await scripted(oneCall('helper', { task: 'x' }), config).agent.send('go').final).response).toContain(
    'needs the price',
  );
  expect(child.provider.requestCount).toBe(0);
});

test(
  "a time budget leaves out a sub-agent's sleep, and ends a turn that works too long",
  { tags: ['slow'] },
  async () => {
    const child = scriptedConfig(oneCall('sleep', { seconds: 2.5 }), { tools: [sleep()] });
    const { agent, provider } = scripted([call('helper', { task: 'x' }), { text: 'slow', stall: true }], {
      tools: [delegate(child)],
      budget: { time: '2s' },
    });
    expect((await agent.send('go').final).error).toMatchObject({
      code: 'budget',
      message: expect.stringContaining('time'),
    });
    expect([provider.requestCount, resultsOf(agent.messages)[0].content]).toEqual([
      2,
      expect.stringContaining('Slept'),
    ]);
  },
);

test('on a fleet, children and forks inherit params, and pinned tools go to one machine', async () => {
  const where = simpleTool('where', (_, { params }) => params.tenant, { pinned: true, local: false });
  const { session } = await fleet({
    lead: scriptedConfig(oneCall('helper', { task: 'x' }), { tools: [delegate('clerk')] }),
    clerk: scriptedConfig(oneCall('where'), { tools: [where] }),
  });
  const fork = await (async (remote) => (await remote.send('go').final, remote.fork({ at: 0 })))(
    session('lead', { tenant: 'acme' }),
  );
  expect((await fork.send('go').final).response).toBe('got got acme');
  const { events } = await temporal.workflow.getHandle((await childrenOf(fork))[0].sessionId).fetchHistory();
  const scheduled = events
    .map((event) => event.activityTaskScheduledEventAttributes)
    .find((task) => task?.activityType.name === 'callTool');
  expect(scheduled.taskQueue.name).toContain('.machine.');
});

test('a schedule starts a new session at each firing, until it is deleted', async () => {
  const heard = gate();
  const sessions = new Set();
  const onResult = ({ sessionId }) => sessions.add(sessionId).size === 2 && heard.open();
  const { client } = await fleet({ report: scriptedConfig(() => 'ok', { onResult }) });
  const schedule = { id: randomUUID(), agent: 'report', message: 'Report', every: '1s' };
  await client.schedules.create(schedule);
  await expect(client.schedules.create(schedule)).rejects.toMatchObject({ code: 'SCHEDULE_EXISTS' });
  await expect(client.schedules.create({ ...schedule, id: 'bad', every: undefined, cron: 'often' })).rejects.toThrow(
    /cron/i,
  );
  await heard.opened;
  await expect.poll(() => client.schedules.list()).toMatchObject([{ id: schedule.id, when: 'every 1s' }]);
  await client.schedules.delete(schedule.id);
  await expect(client.schedules.delete(schedule.id)).rejects.toMatchObject({ code: 'NOT_FOUND' });
});

test(
  'a used-up session budget can be raised or taken away, and idle time after a rollover is not charged',
  { tags: ['slow'] },
  async () => {
    const sessionId = randomUUID();
    const tools = [delegate(scriptedConfig(() => 'helped'))];
    const send = (script, budget, message: unknown = 'go') =>
      scripted(script, { sessionId, tools, budget }).agent.send(message).final;
    expect((await send([{ text: 'slow', stall: true }], { time: 200, steps: 1, per: 'session' })).error.code).toBe(
      'budget',
    );
    // Short parts stay in the workflow, and so many of them make it continue as new in mid-turn.
    const large = Array(600).fill({ type: 'text', text: 'x'.repeat(15_000) });
    expect((await send(['read'], { time: '1h', steps: 1, per: 'session' }, large)).ok).toBe(true);
    const workflow = temporal.workflow.getHandle(sessionId);
    const { input } = (await workflow.fetchHistory()).events[0].workflowExecutionStartedEventAttributes;
    const [hash] = /[\da-f]{64}/.exec(Buffer.from(input.payloads[0].data).toString());
    const blob = await (await store()).getBlob(sessionId, hash);
    const { continued } = JSON.parse(atob(JSON.parse(blob)[1]));
    expect([continued.turn.stepsTaken, continued.workingSince]).toEqual([0, undefined]);
    expect((await send(oneCall('helper', { task: 'x' }), undefined)).response).toBe('got helped');
  },
);

test('a sub-agent stops when the turn that called it is gone', async () => {
  const held = gate();
  const child = scriptedConfig(() => call('work'), { tools: [simpleTool('work', held.pass)] });
  const { agent, workflow } = scripted([call('helper', { task: 'x' }), 'ok'], { tools: [delegate(child)] });
  agent.send('one');
  await held.reached;
  await workflow.terminate();
  await agent.send('two').final;
  held.open();
  await expect(temporal.workflow.getHandle(child.provider.requests[0].sessionId).result()).rejects.toThrow();
  expect(child.provider.requestCount).toBe(1);
});

test('a stream that breaks off counts against the budget', async () => {
  const { agent, provider } = scripted(() => ({ text: ['word '.repeat(200)], cut: true }), { budget: { tokens: 50 } });
  expect([(await agent.send('go').final).error.code, provider.requestCount]).toEqual(['budget', 1]);
});
