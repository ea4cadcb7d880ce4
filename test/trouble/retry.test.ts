import { randomUUID } from 'node:crypto';
import { Instruct, startWorker } from 'longhaul';
import { connect } from 'longhaul/client';
import { Transcript } from 'longhaul/events';
import { expect, onTestFinished, test } from 'vitest';
import { z } from 'zod';
import {
  call,
  deployment,
  fleet,
  logOf,
  runtime,
  scratch,
  scripted,
  scriptedConfig,
  simpleTool,
  temporal,
} from '../support/harness.js';

const noKey = { error: { status: 401 } };
const rolesOf = ({ messages }) => messages.map(({ role }) => role);

/** An agent that makes a refund, and then meets each of `replies`. */
function refunding(...replies) {
  const refunds = [];
  const tools = [simpleTool('refund', () => void refunds.push('refund'))];
  return { refunds, config: scriptedConfig([{ ...call('refund'), usage: { in: 10, out: 1 } }, ...replies], { tools }) };
}

test('a failed turn shows in the status and the list, and retry() carries it on with nothing done twice', async () => {
  const { config, refunds } = refunding(noKey, { text: 'Refunded.', usage: { in: 20, out: 2 } });
  const { client, session } = await fleet({ a: config });
  const remote = session('a');
  const failedIds = async (failed) => (await client.list({ failed })).map(({ sessionId }) => sessionId);
  await remote.send('Refund it.', { id: 'refund' }).final;
  const last = { id: 'refund', status: 'failed', error: { code: 'auth' } };
  expect([await remote.status(), await client.find(remote.sessionId)]).toMatchObject([
    { state: 'idle', last },
    { last },
  ]);
  expect(await failedIds(true)).toContain(remote.sessionId);
  expect(await failedIds(false)).not.toContain(remote.sessionId);

  const handle = remote.retry();
  const result = await handle.final;
  expect([handle.id, result]).toMatchObject(['refund', { response: 'Refunded.', usage: { in: 30, out: 3 } }]);
  expect(result.turn.parts.map(({ type }) => type)).toEqual(['action', 'text']);
  expect([refunds.length, rolesOf(await remote.snapshot())]).toEqual([1, ['user', 'assistant', 'tool', 'assistant']]);
  expect(await remote.status()).toMatchObject({ last: { id: 'refund', status: 'ok' }, usage: { in: 30, out: 3 } });
  expect(await failedIds(true)).not.toContain(remote.sessionId);
  expect((await remote.result('refund')).response).toBe('Refunded.');

  const transcript = new Transcript();
  for (const event of await logOf(remote)) transcript.apply(event);
  expect(transcript.turns.map(({ status, error }) => [status, error])).toEqual(Array(2).fill(['complete', undefined]));
  await expect(remote.retry().final).rejects.toMatchObject({ code: 'NOTHING_TO_RETRY' });
});

test("a retry keeps its send's schema and options, also in a session that was closed", async () => {
  const { agent, provider } = scripted([noKey, noKey, '{"count":3}']);
  const question = new Instruct({ prompt: 'Count.', schema: z.object({ count: z.number() }) });
  await agent.send(question, { temperature: 0.25 }).final;
  await agent.close();
  expect(await agent.status()).toMatchObject({ state: 'closed', last: { status: 'failed' } });
  expect((await agent.retry().final).error.code).toBe('auth');
  expect((await agent.retry().final).response).toEqual({ count: 3 });
  expect(provider.requests.map(({ temperature, messages }) => [temperature, messages.length])).toEqual(
    Array(3).fill([0.25, 1]),
  );
});

test('two retries at once are one', async () => {
  const { config, refunds } = refunding(noKey, 'Refunded.');
  const { client, session } = await fleet({ a: config });
  const remote = session('a');
  await remote.send('Refund it.').final;
  const results = await Promise.all([remote, client.session(remote.sessionId)].map((each) => each.retry().final));
  expect([results.map(({ response }) => response), refunds.length]).toEqual([['Refunded.', 'Refunded.'], 1]);
});

test.each([
  ['a missing key', noKey, {}],
  ['an empty quota', { error: { status: 402 } }, {}],
  ['an outage', { error: { status: 500 } }, { retry: { maxAttempts: 1 } }],
  ['a wrong model name', { error: { status: 404 } }, {}],
])('after %s the same id is retried, and then replayed', async (_cause, failure, settings) => {
  const { config, refunds } = refunding(failure, 'Refunded.');
  const { agent } = scripted([], { ...config, ...settings });
  const send = () => agent.send('Refund it.', { id: 'refund' }).final;
  expect((await send()).ok).toBe(false);
  const retried = await send();
  expect([retried.response, retried.replayed]).toEqual(['Refunded.', undefined]);
  expect(await send()).toEqual({ ...retried, replayed: true });
  expect([refunds.length, rolesOf(agent)]).toEqual([1, ['user', 'assistant', 'tool', 'assistant']]);
});

test('a failure inside the conversation, or of a send that is no longer the last, is replayed', async () => {
  const { agent, provider } = scripted([noKey, { text: 'Cut', stopReason: 'max_tokens' }]);
  const send = (id) => agent.send(id, { id }).final;
  await send('first');
  await send('second');
  expect([await send('first'), await send('second')]).toMatchObject([
    { replayed: true, error: { code: 'auth' } },
    { replayed: true, error: { code: 'max_tokens' } },
  ]);
  expect([provider.requestCount, (await agent.status()).last.id]).toEqual([2, 'second']);
});

test('a send to an agent that the worker lacks fails visibly, and runs under the same id once it is deployed', async () => {
  const options = { ...runtime, home: scratch(), taskQueue: `test-${randomUUID()}` };
  const client = connect(options);
  let worker = await startWorker({ agents: {} }, options);
  onTestFinished(() => client.close().then(() => worker.stop()));
  const session = client.session(randomUUID(), { agent: 'late' });
  const send = () => session.send('Hi.', { id: 'hi' }).final;
  expect((await send()).error.message).toContain('There is no agent "late"');
  await expect.poll(() => client.list({ failed: true })).toMatchObject([{ state: 'closed', last: { id: 'hi' } }]);
  await worker.stop();
  worker = await startWorker({ agents: { late: scriptedConfig(['Hello.']) } }, options);
  expect(await send()).toMatchObject({ response: 'Hello.' });
});

test('a start that was refused is retried by a caller who does not name its agent', async () => {
  const { client, session, deploy } = deployment();
  await deploy(() => scriptedConfig([], { maxStep: 3 }));
  expect((await session.send('Hi.').final).error.message).toContain('maxStep');
  await expect.poll(async () => (await session.status()).state).toBe('closed');
  await deploy(scriptedConfig(['Hello.']));
  expect((await client.session(session.sessionId).retry().final).response).toBe('Hello.');
});

test('a send that corrects the name of its agent at once gets that agent', async () => {
  const { client } = await fleet({ support: scriptedConfig(() => 'Hello.') });
  for (let round = 0; round < 5; round++) {
    const id = randomUUID();
    const sendTo = (agent) => client.session(id, { agent }).send('Hi.').final;
    expect([(await sendTo('suport')).ok, (await sendTo('support')).response]).toEqual([false, 'Hello.']);
  }
});

test('a send that met a full queue runs when it comes again', { tags: ['slow'] }, async () => {
  const { session } = await fleet({ a: scriptedConfig([{ stall: true }, 'Hello.']) });
  const remote = session('a');
  await remote.submit({ message: 'Hold.' });
  const workflow = temporal.workflow.getHandle(remote.sessionId);
  for (let queued = 0; queued < 1000; queued++) await workflow.signal('checkpoint', { id: `place-${queued}` });
  expect((await remote.send('Hi.', { id: 'hi' }).final).error.code).toBe('queue_full');
  await remote.clear();
  await remote.cancel();
  expect((await remote.send('Hi.', { id: 'hi' }).final).response).toBe('Hello.');
});

test.each([
  ['retry', undefined],
  ['send', { message: 'Refund it.', id: 'refund' }],
])(
  'the raw signal %s carries a failed turn on, in a running workflow and in a revived one',
  async (signal, argument) => {
    const { config, refunds } = refunding(noKey, noKey, 'Refunded.');
    const { options, session } = await fleet({ a: config });
    const remote = session('a');
    const workflow = temporal.workflow.getHandle(remote.sessionId);
    const deliver = () =>
      temporal.workflow.signalWithStart('agentSession', {
        workflowId: remote.sessionId,
        taskQueue: options.taskQueue,
        args: [{}],
        signal,
        signalArgs: argument ? [argument] : [],
      });
    await remote.send('Refund it.', { id: 'refund' }).final;
    await deliver();
    await expect.poll(() => config.provider.requestCount).toBe(3);
    await remote.close();
    await deliver();
    await expect.poll(() => workflow.query('outcome', 'refund')).toMatchObject({ response: 'Refunded.' });
    await deliver();
    expect(await workflow.query('status')).toMatchObject({ state: 'idle', last: { id: 'refund', status: 'ok' } });
    expect([refunds.length, rolesOf(await remote.snapshot())]).toEqual([1, ['user', 'assistant', 'tool', 'assistant']]);
  },
);

test('a raw send or approval with a field that is not known is refused by name', async () => {
  const { session } = await fleet({ a: scriptedConfig(['Hello.']) });
  const remote = session('a');
  await remote.send('Hi.').final;
  const workflow = temporal.workflow.getHandle(remote.sessionId);
  await workflow.signal('send', { message: 'Hi.', timeOut: 5, model: null });
  await workflow.signal('approve', { id: 'a', approved: true, inputs: {} });
  expect((await workflow.query('status')).refused.map(({ reason }) => reason)).toEqual([
    '"timeOut" is not an option (did you mean "timeout"?)',
    '"inputs" is not an option (did you mean "input"?)',
  ]);
});

test('last tells a stopped turn from a cancelled one, and a compaction is no turn', async () => {
  const { agent, seen } = scripted([{ error: { status: 529, retryAfterMs: 60_000 } }, { text: 'Half', stall: true }]);
  agent.setCompaction({ compact: ({ messages }) => ({ messages }) });
  const stopped = agent.send('One.');
  await seen('step:reset');
  await agent.stop();
  await stopped.final;
  await agent.compact();
  expect((await agent.status()).last).toEqual({ id: stopped.id, status: 'stopped' });
  const cancelled = agent.send('Two.');
  await seen('text:delta');
  cancelled.cancel();
  await cancelled.final.catch(() => {});
  expect((await agent.status()).last).toEqual({ id: cancelled.id, status: 'cancelled' });
});
