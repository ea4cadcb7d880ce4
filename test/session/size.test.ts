import { expect, test } from 'vitest';
import { call, gate, resultsOf, scripted, simpleTool, store, temporal } from '../support/harness.js';

test(
  'a long turn continues as new in mid-turn, with its queue, usage and conversation',
  { tags: ['slow'] },
  async () => {
    const steps = 750;
    const script = ({ messages }, index) => ({
      ...(index < steps ? call('read', { index }) : { text: `${messages.length}` }),
      usage: { in: 1, out: 1 },
    });
    const { agent, workflow } = scripted(script, {
      tools: [simpleTool('read', ({ index }) => `${index}`.padEnd(4096))],
      maxSteps: Infinity,
    });
    const [long, queued] = [agent.send('go'), agent.send('next')];
    expect(await long.final).toMatchObject({ response: `${2 * steps + 1}`, usage: { in: steps + 1 } });
    expect((await queued.final).ok).toBe(true);

    const { raw, runId } = await workflow.describe();
    expect(runId).not.toBe(raw.workflowExecutionInfo.firstRunId);
    const first = await temporal.workflow.getHandle(agent.sessionId, raw.workflowExecutionInfo.firstRunId).describe();
    expect(first.historySize / first.historyLength).toBeLessThan(3500);

    const archive = await (await store()).archive(agent.sessionId);
    expect(resultsOf(archive).map(({ content }) => Number(content))).toEqual([...Array(steps).keys()]);
    const paged = [];
    while (paged.length < archive.length)
      paged.push(...(await workflow.query('snapshot', { from: paged.length })).messages);
    expect(paged).toEqual(archive);
    const newest = await workflow.query('snapshot');
    expect([newest.from > 0, newest.messages]).toEqual([true, archive.slice(newest.from)]);
  },
  120_000,
);

test('a 5 MB message, tool result and reply all work, and a caller with no store can still query', async () => {
  const [message, result, reply] = ['m', 'r', 'a'].map((letter) => letter.repeat(5 * 2 ** 20));
  const { agent, workflow, provider } = scripted([call('big'), { text: [reply] }], {
    tools: [simpleTool('big', () => result)],
  });
  const handle = agent.send(message);
  expect((await handle.final).response === reply).toBe(true);
  const [sent, , answered] = provider.requests[1].messages;
  expect([sent.content === message, answered.content[0].content === result]).toEqual([true, true]);
  expect(await workflow.query('snapshot')).toMatchObject({ total: 4, from: 3, truncated: true });
  expect(await workflow.query('outcome', handle.id)).toMatchObject({ ok: true, truncated: true });
});

test('a flood of signals rolls the run over under a running tool, which runs once', async () => {
  let runs = 0;
  const held = gate();
  const { agent, workflow } = scripted([call('work'), 'done'], {
    tools: [simpleTool('work', () => (runs++, held.pass().then(() => 'worked')))],
  });
  const { final } = agent.send('go');
  await held.reached;
  const { runId } = await workflow.describe();
  while ((await workflow.describe()).runId === runId) {
    await workflow.signal('noise', 'x'.repeat(1_000_000));
    await workflow.query('status');
  }
  held.open();
  expect([(await final).ok, runs]).toEqual([true, 1]);
  expect(resultsOf((await agent.snapshot()).messages)[0].content).toBe('worked');
});

test('a reply with 3,000 local calls runs the first 256, and answers them all', async () => {
  const tools = [simpleTool('t', () => 'x'.repeat(30_000), { local: true })];
  const { agent } = scripted([{ toolCalls: Array(3000).fill({ name: 't' }) }, 'done'], { tools });
  expect((await agent.send('go').final).ok).toBe(true);
  const results = resultsOf(agent.messages);
  expect([results.length, results.filter(({ isError }) => !isError).length]).toEqual([3000, 256]);
});
