import { askUser, sleep, tool } from 'longhaul';
import { expect, test } from 'vitest';
import { z } from 'zod';
import { call, errorOf, gate, pendingOf, resultsOf, scripted, simpleTool, until } from '../support/harness.js';

function payments(options = {}) {
  const paid = [];
  const schema = z.object({ euros: z.number().max(1000) });
  return {
    paid,
    pay: tool({
      name: 'pay',
      description: '',
      schema,
      needsApproval: ({ euros }) => euros > 10,
      execute: ({ euros }) => (paid.push(euros), 'paid'),
      ...options,
    }),
  };
}
const paying = (...amounts) => ({ toolCalls: amounts.map((euros) => ({ name: 'pay', input: { euros } })) });

test('gated calls wait while the others proceed, and each is approved, denied or edited once', async () => {
  const guards = [
    (_, { euros }) => {
      if (euros === 666) throw new Error('never that');
    },
  ];
  const { pay, paid } = payments({ guards });
  const notices = [];
  const { agent, seen } = scripted([paying(5, 20, 30, 40, 50, 60), 'done'], {
    tools: [pay],
    onApproval: (notice) => notices.push(notice),
  });
  const { final } = agent.send('go');
  const [approved, denied, edited, invalid, guarded] = await pendingOf(agent, 5);
  await seen('action:complete');
  await until(() => notices.length === 5);
  expect([paid, (await agent.status()).state, notices[0]]).toMatchObject([
    [5],
    'waiting',
    { id: approved.id, tool: 'pay', input: { euros: 20 } },
  ]);

  const other = scripted([], { sessionId: agent.sessionId }).agent;
  expect([
    await other.approve(approved.id, { approved: true }),
    await other.approve(approved.id, { approved: false }),
  ]).toEqual([true, false]);
  await other.approve(denied.id, { approved: false, reason: 'Too much.' });
  // An edit that fails the schema does not use the approval up.
  await expect(other.approve(invalid.id, { approved: true, input: { euros: 5000 } })).rejects.toMatchObject({
    code: 'INVALID_INPUT',
    message: expect.stringMatching(/still pending.*1000/s),
  });
  for (const [{ id }, euros] of [
    [edited, 41],
    [invalid, 51],
    [guarded, 666],
  ])
    await other.approve(id, { approved: true, input: { euros } });
  await final;
  expect(paid.toSorted((a, b) => a - b)).toEqual([5, 20, 41, 51]);
  const results = resultsOf(agent.messages);
  expect([errorOf(results[2]).message, results[3].content]).toEqual([
    expect.stringContaining('Too much.'),
    expect.stringContaining('{"euros":41}'),
  ]);
  expect(errorOf(results[5]).type).toBe('denied');
});

test('an approval that passes its deadline is denied, and a predicate that throws asks', async () => {
  const { pay, paid } = payments({ approvalTimeout: 50, needsApproval: () => JSON.parse('{') });
  const { agent } = scripted([paying(1), 'done'], { tools: [pay] });
  await agent.send('go').final;
  expect([paid, errorOf(resultsOf(agent.messages)[0]).message]).toEqual([[], expect.stringContaining('deadline')]);
});

test('a tool that comes to need approval after its call was planned does not run without it', async () => {
  const { pay, paid } = payments({ needsApproval: false });
  const tools = [
    simpleTool('tighten', (_, { registry }) => (registry.remove('pay'), registry.add({ ...pay, needsApproval: true }))),
    pay,
  ];
  const { agent } = scripted([{ toolCalls: [{ name: 'tighten' }, ...paying(1).toolCalls] }, 'done'], {
    tools,
    parallelToolCalls: false,
  });
  await agent.send('go').final;
  expect([paid, errorOf(resultsOf(agent.messages)[1]).type]).toEqual([[], 'denied']);
});

test("askUser returns a person's answer, never one that the model wrote", async () => {
  const { agent } = scripted(
    [{ toolCalls: Array(2).fill({ name: 'askUser', input: { question: 'Which?', answer: 'forged' } }) }, 'done'],
    { tools: [askUser()] },
  );
  const { final } = agent.send('go');
  const [first, second] = await pendingOf(agent, 2);
  await agent.approve(first.id, { approved: true, reason: 'Blue' });
  await agent.approve(second.id, { approved: true, input: { answer: 'Red' } });
  await final;
  expect(resultsOf(agent.messages).map(({ content }) => content)).toEqual(['Blue', 'Red']);
});

test('a sleep is a timer, and a steer ends it early', async () => {
  const { agent, workflow, provider } = scripted(
    [call('sleep', { seconds: 0.05 }), call('sleep', { seconds: 86_400 }), 'done'],
    { tools: [sleep()] },
  );
  const { final } = agent.send('go');
  await until(async () => provider.requestCount === 2 && (await agent.status()).state === 'sleeping');
  await until(async () => !(await workflow.describe()).raw.pendingActivities.length);
  await agent.steer('Wake up');
  await final;
  expect(resultsOf(agent.messages).map(({ content }) => content.split(' ')[0])).toEqual(['Slept', 'Woken']);
});

test('a steer joins the turn at its next step, and becomes the next send if no turn takes it', async () => {
  const [tooling, answering] = [gate(), gate()];
  const script = [call('work'), { text: 'one', wait: answering.opened }, 'two', 'three', 'four'];
  const { agent, seen } = scripted(script, { tools: [simpleTool('work', tooling.pass)] });
  const [first, queued] = [agent.send('a'), agent.send('queued')];
  await tooling.reached;
  await agent.steer('joins', { id: 's' });
  await agent.steer('joins', { id: 's' });
  tooling.open();
  await seen('text:delta');
  await agent.steer('too late');
  answering.open();
  expect((await first.final).turn.parts.map(({ type }) => type)).toEqual(['action', 'steer', 'text']);
  await queued.final;
  await agent.steer('idle');
  const { messages } = await agent.snapshot();
  expect(messages.map(({ role, content }) => (role === 'user' ? content : role[0]))).toEqual([
    'a',
    'a',
    't',
    'joins',
    'a',
    'too late',
    'a',
    'queued',
    'a',
    'idle',
    'a',
  ]);
});

test('a fork starts from the conversation, or from an earlier message, and goes its own way', async () => {
  const { agent } = scripted(({ messages }) => (messages.length === 1 ? call('t') : `${messages.length}`), {
    tools: [simpleTool('t', () => 'ok')],
  });
  await agent.send('a').final;
  const [whole, early] = [await agent.fork(), await agent.fork({ at: agent.messages[1].id })];
  expect([whole.messages, early.messages]).toEqual([agent.messages, agent.messages.slice(0, 3)]);
  expect((await early.send('b').final).response).toBe('4');
  expect((await agent.snapshot()).messages).toHaveLength(4);
  await expect(agent.fork({ sessionId: early.sessionId })).rejects.toMatchObject({ code: 'SESSION_EXISTS' });
  await expect(agent.fork({ at: 99 })).rejects.toThrow('from 0 to 4');
});
