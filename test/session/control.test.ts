import { AgentAbortError, promptCompactor } from 'longhaul';
import { expect, test } from 'vitest';
import {
  call,
  errorOf,
  gate,
  resultsOf,
  scripted,
  simpleTool,
  store,
  temporal,
  temporalCli,
  textOfTurn,
  until,
} from '../support/harness.js';

const keepLast = {
  compact: ({ messages }) => ({
    messages: [{ role: 'user', content: 'summary' }, messages.at(-1)],
    summary: 'summary',
  }),
};

test('stop lets the batch commit and makes no further request', async () => {
  const held = gate();
  const { agent, provider } = scripted([{ text: 'On it.', ...call('work') }, 'second turn'], {
    tools: [simpleTool('work', () => held.pass().then(() => 'worked'))],
  });
  const [first, second] = [agent.send('a'), agent.send('b')];
  await held.reached;
  expect(await agent.stop()).toBe(true);
  held.open();
  expect(await first.final).toMatchObject({ ok: true, response: 'On it.', stopReason: 'stopped' });
  expect((await second.final).response).toBe('second turn');
  expect(resultsOf(provider.requests[1].messages)[0].content).toBe('worked');
  expect(await agent.stop()).toBe(false);
});

test('stop lets a running stream finish, and ends a retry wait at once', async () => {
  const held = gate();
  const { agent, seen, provider } = scripted([
    { text: 'whole answer', wait: held.opened },
    { error: { status: 529, retryAfterMs: 600_000 } },
  ]);
  const streaming = agent.send('a');
  await seen('text:delta');
  await agent.stop();
  held.open();
  expect(await streaming.final).toMatchObject({ response: 'whole answer', stopReason: 'end_turn' });

  const waiting = agent.send('b');
  await seen('step:reset');
  await agent.stop();
  expect(await waiting.final).toMatchObject({ ok: true, stopReason: 'stopped' });
  expect(provider.requests).toHaveLength(2);
});

test('a stop that arrives after its turn does not hit the next one', async () => {
  const held = gate();
  const { agent, workflow, seen } = scripted(['one', { text: 'two', wait: held.opened }]);
  const first = agent.send('a');
  agent.send('b');
  await seen('turn:start', 2);
  await workflow.signal('stop', { id: 'late', turn: first.id });
  expect(await workflow.query('outcome', 'late')).toMatchObject({ response: false });
});

test('clear drops queued work only', async () => {
  const held = gate();
  const { agent } = scripted([{ text: 'kept', wait: held.opened }]);
  const [active, ...queued] = ['a', 'b', 'c'].map((text) => agent.send(text));
  expect(await agent.clear()).toBe(2);
  for (const { final } of queued) await expect(final).rejects.toMatchObject({ name: 'AbortError', code: 'CLEARED' });
  held.open();
  expect((await active.final).ok).toBe(true);
  expect((await agent.snapshot()).messages).toHaveLength(2);
});

test('cancel aborts a silent stream and keeps its text', async () => {
  const { agent, provider, seen } = scripted([
    { text: ['so ', 'far'], toolCalls: [{ name: 'x', rawArguments: '{"a' }], stall: true },
    'next',
  ]);
  const handle = agent.send('a');
  await seen('action:args-delta');
  handle.cancel('changed my mind');
  const error = await handle.final.catch((thrown) => thrown);
  expect(error).toBeInstanceOf(AgentAbortError);
  expect(error).toMatchObject({ reason: 'changed my mind', turn: { status: 'cancelled', parts: [{ type: 'text' }] } });
  expect(textOfTurn(error.turn)).toBe('so far');
  await until(() => provider.requests[0].signal.aborted);
  expect((await agent.snapshot()).messages[1]).toMatchObject({
    content: [{ text: 'so far' }],
    finishReason: 'cancelled',
  });
  expect((await agent.send('b').final).response).toBe('next');
});

test('cancel keeps finished results, aborts running tools and answers every call', async () => {
  let signal;
  const tools = [
    simpleTool('quick', () => 'done'),
    simpleTool('hang', (_, context) => ((signal = context.signal), new Promise(() => {}))),
  ];
  const { agent, seen } = scripted([{ toolCalls: [{ name: 'hang' }, { name: 'quick' }] }], { tools });
  const handle = agent.send('a');
  await seen('action:complete');
  await until(() => signal);
  handle.cancel();
  await expect(handle.final).rejects.toThrow(AgentAbortError);
  await until(() => signal.aborted);
  const [hung, quick] = resultsOf((await agent.snapshot()).messages);
  expect([errorOf(hung).type, quick.content]).toEqual(['interrupted', 'done']);
});

test('snapshot is taken at its place in the queue', async () => {
  const { agent } = scripted(() => 'ok');
  agent.setCompaction(keepLast);
  agent.send('a');
  const between = agent.snapshot();
  const later = [agent.send('b').final, agent.compact()];
  await Promise.all(later);
  expect((await between).messages.map(({ role }) => role)).toEqual(['user', 'assistant']);
  expect((await between).messages[0].content).toBe('a');
});

test('compaction replaces the conversation and the archive keeps each message once', async () => {
  const { agent, provider } = scripted(() => 'ok');
  expect(await agent.compact()).toBe(false);
  agent.setCompaction(keepLast);
  await agent.send('a').final;
  expect(await agent.compact()).toBe(true);
  await agent.send('b').final;
  const contents = (messages) => messages.map(({ content }) => content[0].text ?? content);
  expect(contents(provider.requests[1].messages)).toEqual(['summary', 'ok', 'b']);
  expect(contents(await (await store()).archive(agent.sessionId))).toEqual(['a', 'ok', 'summary', 'b', 'ok']);
});

test('an overflow compacts once, and without compaction it names setCompaction', async () => {
  const overflow = { error: { status: 400, message: 'prompt is too long' } };
  const { agent, provider } = scripted([overflow, overflow, 'the gist', 'recovered']);
  expect((await agent.send('x'.repeat(30_000)).final).error).toMatchObject({
    code: 'context_overflow',
    message: expect.stringContaining('setCompaction'),
  });
  agent.setCompaction(promptCompactor());
  expect((await agent.send('again').final).response).toBe('recovered');
  expect(JSON.stringify(provider.requests[3].messages).length).toBeLessThan(15_000);
});

test('the temporal CLI stops, clears, compacts and snapshots a live session with no argument', async () => {
  const held = gate();
  const { agent, seen } = scripted([call('work')], { tools: [simpleTool('work', held.pass)] });
  agent.setCompaction({ compact: () => ({ messages: [{ role: 'user', content: 'summary' }] }) });
  const cli = (verb, name) => temporalCli('workflow', verb, '-w', agent.sessionId, '--name', name, '-o', 'json');
  const [active, queued] = [agent.send('a'), agent.send('b')];
  await held.reached;
  expect(JSON.parse(await cli('query', 'snapshot')).queryResult[0]).toMatchObject({
    total: 1,
    messages: [{ content: 'a' }],
  });
  await cli('signal', 'clear');
  await expect(queued.final).rejects.toThrow('cleared');
  await cli('signal', 'stop');
  held.open();
  expect((await active.final).stopReason).toBe('stopped');
  await cli('signal', 'compact');
  await seen('compaction:complete');
  expect(await cli('query', 'snapshot')).toContain('summary');
});

test('garbage in any signal is refused, status says why, and the session goes on', async () => {
  const { agent, workflow } = scripted(() => 'ok');
  await agent.send('a').final;
  for (const name of ['send', 'stop', 'clear', 'compact', 'cancel', 'checkpoint', 'close', 'attach', 'constructor']) {
    for (const garbage of [7, [], { id: {} }]) await workflow.signal(name, garbage);
  }
  await workflow.signal('send', { id: 'bad', message: 'hi', options: { temperature: 'hot' } });
  await temporal.workflowService.signalWorkflowExecution({
    namespace: 'default',
    workflowExecution: { workflowId: agent.sessionId },
    signalName: 'send',
    input: { payloads: [{ metadata: { encoding: Buffer.from('json/plain') }, data: Buffer.from('{oops') }] },
  });
  expect((await agent.status()).refused.slice(-2).map(({ reason }) => reason)).toEqual([
    '"temperature" must be a number',
    'the argument is not valid JSON',
  ]);
  expect(await workflow.query('outcome', 'bad')).toMatchObject({ ok: false, error: { code: 'refused' } });
  expect((await agent.send('b').final).ok).toBe(true);
});

test('a raw send cannot bring providerOptions, and the agent itself can', async () => {
  const { agent, workflow, provider } = scripted(() => 'ok');
  await agent.send('a', { providerOptions: { seed: 1 } }).final;
  expect(provider.requests[0].providerOptions).toEqual({ seed: 1 });
  await workflow.signal('send', { id: 'raw', message: 'b', options: { providerOptions: { seed: 2 } } });
  await expect.poll(() => workflow.query('outcome', 'raw')).toMatchObject({ error: { code: 'refused' } });
  expect((await agent.snapshot()).messages).toHaveLength(2);
});

test('a closed or terminated session is revived by the next send', async () => {
  const { agent, workflow, provider, seen } = scripted([
    { text: 'one', usage: { in: 1, out: 1 } },
    { text: 'cut', stall: true },
    { text: 'three', usage: { in: 1, out: 1 } },
  ]);
  await agent.send('a').final;
  await agent.close();
  expect((await workflow.describe()).status.name).toBe('COMPLETED');
  expect((await agent.status()).state).toBe('closed');

  const doomed = agent.send('b', { id: 'b' });
  await seen('text:delta', 2);
  await workflow.terminate();
  await expect(doomed.final).rejects.toMatchObject({ code: 'SESSION_GONE' });
  expect((await agent.send('b', { id: 'b' }).final).error.code).toBe('terminated');
  expect((await agent.send('c').final).response).toBe('three');
  expect(provider.requests[2].messages.map(({ role }) => role)).toEqual(['user', 'assistant', 'user', 'user']);
  expect((await agent.status()).usage).toMatchObject({ in: 5, out: 3 });
});

test("another workflow's id is not taken over", async () => {
  const other = await temporal.workflow.start('payroll', { workflowId: `payroll-${Date.now()}`, taskQueue: 'nobody' });
  await expect(scripted([], { sessionId: other.workflowId }).agent.send('a').final).rejects.toMatchObject({
    code: 'SESSION_EXISTS',
  });
  await other.terminate();
});

test('after a terminate, the model still learns what its calls did', async () => {
  const held = gate();
  const tools = [simpleTool('pay', () => 'paid'), simpleTool('slow', held.pass)];
  const { agent, workflow, seen } = scripted([{ toolCalls: [{ name: 'pay' }, { name: 'slow' }] }, 'ok'], { tools });
  agent.send('a');
  await Promise.all([held.reached, seen('action:complete')]);
  await workflow.terminate();
  await agent.send('b').final;
  const [paid, slow] = resultsOf(agent.messages);
  expect([paid.content, errorOf(slow).type]).toEqual(['paid', 'outcome_unknown']);
});

test("a send cannot move the session to a queue that is not a host's", async () => {
  const { agent, workflow } = scripted(() => 'ok');
  await agent.send('a').final;
  await workflow.signal('send', { message: 'b', host: '/_sys/x' });
  expect((await agent.status()).refused[0].reason).toContain('"host"');
});
