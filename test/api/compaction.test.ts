import { anthropic, promptCompactor } from 'longhaul';
import { startModelServer } from 'longhaul/testing';
import { expect, onTestFinished, test } from 'vitest';
import { call, gate, scripted, simpleTool } from '../support/harness.js';

const summary = { role: 'user', content: 'summary' };
const tools = [simpleTool('t', () => 'result')];

function recording(triggers, should = () => true) {
  const runs = [];
  const compact = ({ messages }, { trigger, usage, id, emit }) => {
    runs.push({ trigger, last: messages.at(-1).role, tokens: usage.messages, id });
    emit({ progress: 0.5 });
    return { messages: [summary], summary: 'gist' };
  };
  return { runs, config: { compact, triggers, shouldCompactOnTrigger: should } };
}

test('beforeTurn leaves the new message out, and puts it back', async () => {
  const { agent, provider } = scripted(() => 'ok');
  const { runs, config } = recording({ beforeTurn: true });
  agent.setCompaction(config);
  await agent.send('a').final;
  const { turn } = await agent.send('b').final;
  expect(runs).toEqual([{ trigger: 'beforeTurn', last: 'assistant', tokens: 2, id: expect.any(String) }]);
  expect(provider.requests[1].messages).toMatchObject([summary, { content: 'b' }]);
  expect(turn.parts[0]).toMatchObject({ type: 'compaction', status: 'complete', summary: 'gist' });
});

test('afterTurn follows successful turns only, and keeps their response', async () => {
  const { agent } = scripted([{ error: { status: 400 } }, 'answer']);
  const { runs, config } = recording({ afterTurn: true });
  agent.setCompaction(config);
  await agent.send('a').final;
  expect(runs).toEqual([]);
  expect((await agent.send('b').final).response).toBe('answer');
  expect(agent.messages).toMatchObject([summary]);
});

test('betweenSteps fires inside a turn when shouldCompactOnTrigger says so', async () => {
  const { agent, provider } = scripted([call('t'), call('t'), 'done'], { tools });
  const { runs, config } = recording(
    { betweenSteps: true },
    ({ messages }, { trigger }) => trigger === 'betweenSteps' && messages.length > 3,
  );
  agent.setCompaction(config);
  await agent.send('a').final;
  expect(runs).toMatchObject([{ trigger: 'betweenSteps', last: 'tool' }]);
  expect(provider.requests.map(({ messages }) => messages.length)).toEqual([1, 3, 1]);
});

test('compact() uses the latest configuration, does not ask shouldCompactOnTrigger and has a turn of its own', async () => {
  const { agent, events } = scripted(['ok']);
  const [old, latest] = [recording(), recording({ beforeTurn: true }, () => false)];
  agent.setCompaction(old.config);
  agent.setCompaction(latest.config);
  await agent.send('a').final;
  const from = events.length;
  expect(await agent.compact()).toBe(true);
  expect([old.runs.length, latest.runs[0].trigger, agent.messages.length]).toEqual([0, 'manual', 1]);
  expect(events.slice(from).map(({ type }) => type)).toEqual([
    'turn:start',
    'part:start',
    'compaction:update',
    'compaction:complete',
    'turn:end',
  ]);
});

test('a compactor that parts a call from its result changes nothing: a manual run rejects, an automatic one carries on', async () => {
  const { agent } = scripted([call('t'), 'one', 'two'], { tools });
  await agent.send('a').final;
  const before = agent.messages;
  agent.setCompaction({
    compact: ({ messages }) => ({ messages: messages.splice(2) }),
    triggers: { beforeTurn: true },
  });
  await expect(agent.compact()).rejects.toMatchObject({ code: 'COMPACTION_INVALID_MESSAGES' });
  const { response, turn } = await agent.send('b').final;
  expect([response, turn.parts[0].status, agent.messages.slice(0, 4)]).toEqual(['two', 'error', before]);
});

test('a cancelled compaction rejects, aborts the compactor and changes nothing', async () => {
  const { agent } = scripted(['ok']);
  await agent.send('a').final;
  const [held, aborted, controller] = [gate(), gate(), new AbortController()];
  agent.setCompaction({
    compact: (_, { signal }) => (
      signal.addEventListener('abort', aborted.pass),
      held.pass().then(() => ({ messages: [summary] }))
    ),
  });
  const compacting = agent.compact({ signal: controller.signal });
  await held.reached;
  controller.abort();
  await expect(compacting).rejects.toMatchObject({ name: 'AbortError' });
  await aborted.reached;
  held.open();
  expect((await agent.snapshot()).messages).toHaveLength(2);
});

// LONG_TURNS=2000 runs the full-length session.
const turns = Number(process.env.LONG_TURNS ?? 80);

test(
  `a session of ${turns} turns under a small window compacts by itself, and every request is accepted`,
  async () => {
    const script = ({ messages, tools: offered }) =>
      !offered.length
        ? 'The gist so far.'
        : messages.at(-1).role === 'tool'
          ? 'An answer of some length. '.repeat(8)
          : call('t');
    const server = await startModelServer(script, { contextWindow: 3000, record: false });
    onTestFinished(() => server.close());
    const { agent, events } = scripted([], {
      provider: anthropic({ baseURL: server.url, apiKey: 'k' }),
      contextWindow: 3000,
      tools: [simpleTool('t', () => 'data '.repeat(100))],
    });
    agent.setCompaction(promptCompactor());
    for (let turn = 0; turn < turns; turn++) expect((await agent.send(`Question ${turn}`).final).error).toBeUndefined();
    expect(server.rejections).toEqual([]);
    expect(events.filter(({ type }) => type === 'compaction:complete').length).toBeGreaterThan(turns / 20);
    expect(agent.context().free).toBeGreaterThan(0);
  },
  turns * 1000,
);

test('a tool may queue a compaction without waiting for it', async () => {
  const { agent, seen } = scripted([call('later'), 'done'], {
    tools: [simpleTool('later', () => void agent.compact())],
  });
  agent.setCompaction(recording().config);
  expect((await agent.send('a').final).response).toBe('done');
  await seen('compaction:complete');
});

test('a shouldCompactOnTrigger that throws costs the turn nothing', async () => {
  const { agent } = scripted(['answer']);
  agent.setCompaction(recording({ afterTurn: true }, () => JSON.parse('{')).config);
  expect((await agent.send('a').final).response).toBe('answer');
});
