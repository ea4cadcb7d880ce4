// Temporal learns of local steps only when their workflow task completes. A worker that dies before that leaves the
// store ahead, with side effects done, and the repeated task brings a signal that the lost one never saw.
import { randomUUID } from 'node:crypto';
import { defaultPayloadConverter } from '@temporalio/common';
import { describe, expect, test } from 'vitest';
import { errorOf, temporal } from '../support/harness.js';
import { answerTo, auditPlans, callsOf, labelsOf, NO_PROBLEMS, TOKENS_PER_REPLY } from '../support/plans.mjs';
import { eventually, isInLocalRun, signal, workersFor } from './lost-task-fixture.js';

const STOPPED = { ok: true, stopReason: 'stopped' };
const CANCELLED = { ok: false, error: { code: 'cancelled' } };
const answered = (name) => ({ ok: true, response: answerTo(name) });

/** Starts the send "a" on a worker that will die in it. */
async function doomedSession(kind, context, plan, { hasResultHook = false, diesOnSaving = '' } = {}) {
  const id = randomUUID();
  const workers = await workersFor(kind, [id], context, { hasResultHook });
  const { death } = workers.start({ isDoomed: true, diesOnSaving, send: { id: 'a', message: `a: ${plan}` } });
  const subAgents = async () => (await workers.records(id)).subAgents;

  return {
    signal: (name, argument?) => signal(id, name, argument),
    result: (sendId) => workers.result(id, sendId),
    entries: workers.entries,
    subAgents,
    approval: () => eventually(async () => (await workers.store.session(id))?.pendingApprovals?.[0]),

    /** Waits for the worker's death, sends the signal, and only then starts the next worker. */
    async recoverWith(name?, argument?) {
      await death();
      const ids = [id, ...(await subAgents()).map((subAgent) => subAgent.id)];
      expect(await Promise.all(ids.map(isInLocalRun)), 'the worker died in a local run').toContain(true);
      if (name) await signal(id, name, argument);
      workers.start();
    },

    /** Checks what must always hold. Returns the turns, and what the conversation says of each call. */
    async audit() {
      await workers.subAgentsEnded(id);
      const records = await workers.records(id);
      const entries = workers.entries();
      expect(auditPlans(records, entries)).toEqual(NO_PROBLEMS);
      const ends = records.events.filter(({ type }) => type === 'turn:end');
      const tokens = labelsOf(entries, 'reply').length * TOKENS_PER_REPLY;
      expect([records.usage.in, ends.reduce((sum, { usage }) => sum + usage.in, 0)]).toEqual([tokens, tokens]);
      const snapshot: any = await temporal.workflow.getHandle(id).query('snapshot');
      expect(snapshot.messages).toEqual(records.archive);
      return { turns: ends.map(({ turnId }) => turnId), calls: resultsIn(records) };
    },
  };
}

const resultsIn = ({ archive }) =>
  callsOf(archive).map(({ result }) => (result.isError ? errorOf(result).type : result.content));

/** A workflow that no worker runs. Its history shows what it was told. */
async function caller() {
  const workflowId = randomUUID();
  const handle = await temporal.workflow.start('caller', { workflowId, taskQueue: workflowId });
  async function heard() {
    const { events } = await handle.fetchHistory();
    const payloads = events.flatMap((event) => event.workflowExecutionSignaledEventAttributes?.input.payloads ?? []);
    const answers = payloads.map((payload) => defaultPayloadConverter.fromPayload<{ id: string }>(payload));
    // Temporal need not deliver signals in the order in which a workflow sent them.
    return answers.sort((a, b) => a.id.localeCompare(b.id));
  }
  return { replyTo: { workflowId, signal: 'answer' }, heard };
}

const STEER = { id: 's', message: 's: work' };
const options = { tags: ['slow'], concurrent: true, timeout: 120_000 };

describe.each(['named', 'inline'])('after a kill in the local steps of an agent that is %s', options, (kind) => {
  test('a stop ends the turn after the calls that had run', async (context) => {
    const session = await doomedSession(kind, context, 'work work die work');
    await session.recoverWith('stop');
    expect(await session.result('a')).toMatchObject(STOPPED);
    expect(await session.audit()).toEqual({ turns: ['a'], calls: ['did a.0.0', 'did a.1.0', 'outcome_unknown'] });
  });

  test('a cancel keeps the calls that had run, though Temporal never saw the turn begin', async (context) => {
    const session = await doomedSession(kind, context, 'work work die work', { hasResultHook: true });
    await session.recoverWith('cancel');
    expect(await session.result('a')).toMatchObject(CANCELLED);
    await eventually(() => labelsOf(session.entries(), 'result').includes('a'));
    expect(await session.audit()).toEqual({ turns: ['a'], calls: ['did a.0.0', 'did a.1.0', 'interrupted'] });
  });

  test('a steer joins the turn after the calls that had run', async (context) => {
    const session = await doomedSession(kind, context, 'ordinary work work die work');
    await session.recoverWith('steer', STEER);
    expect(await session.result('a')).toMatchObject(answered('s'));
    expect(await session.result('s')).toMatchObject({ response: { joined: 'a' } });
    expect(await session.audit()).toEqual({
      turns: ['a'],
      calls: ['did a.0.0', 'did a.1.0', 'did a.2.0', 'outcome_unknown', 'did s.0.0'],
    });
  });

  test('a stop that finds a model request cut keeps the steps before it', async (context) => {
    const session = await doomedSession(kind, context, 'ordinary work+work work die-asking');
    await session.recoverWith('stop');
    expect(await session.result('a')).toMatchObject(STOPPED);
    expect(await session.audit()).toEqual({
      turns: ['a'],
      calls: ['did a.0.0', 'did a.1.0', 'did a.1.1', 'did a.2.0'],
    });
  });

  test('with no signal, the turn carries on from its last step', async (context) => {
    const session = await doomedSession(kind, context, 'work work die work');
    await session.recoverWith();
    expect(await session.result('a')).toMatchObject(answered('a'));
    expect((await session.audit()).calls).toEqual(['did a.0.0', 'did a.1.0', 'outcome_unknown', 'did a.3.0']);
  });

  test.for([
    ['stop', STOPPED],
    ['cancel', CANCELLED],
  ])('a %s spares the queued send, and a caller and the hook hear once of each', async ([name, ending], context) => {
    const session = await doomedSession(kind, context, 'ask', { hasResultHook: true });
    const [approval, { replyTo, heard }] = await Promise.all([session.approval(), caller()]);
    await session.signal('send', { id: 'b', message: 'b: work work die work', replyTo });
    await session.signal('send', { id: 'c', message: 'c: work', replyTo });
    await session.signal('approve', { id: approval.id, approved: true });
    await session.recoverWith(name);

    const results = await Promise.all(['a', 'b', 'c'].map(session.result));
    expect(results).toMatchObject([answered('a'), ending, answered('c')]);
    const hooked = () => labelsOf(session.entries(), 'result');
    await eventually(async () => hooked().includes('c') && (await heard()).length >= 2);
    expect(await heard()).toMatchObject([
      { id: 'b', ...ending, usage: { in: 3 * TOKENS_PER_REPLY } },
      { id: 'c', ...answered('c') },
    ]);
    // The hook for "a" may have been running at the kill, and is then called again.
    expect(hooked().filter((id) => id !== 'a')).toEqual(['b', 'c']);
    expect(hooked()).toContain('a');
    expect((await session.audit()).turns).toEqual(['a', 'b', 'c']);
  });

  test('a cancel does not undo an answer that the store has', async (context) => {
    const session = await doomedSession(kind, context, 'ask work work', { diesOnSaving: 'a' });
    const [approval, { replyTo, heard }] = await Promise.all([session.approval(), caller()]);
    await session.signal('send', { id: 'a', message: 'a: ask work work', replyTo });
    await session.signal('approve', { id: approval.id, approved: true });
    await session.recoverWith('cancel');

    await eventually(async () => (await heard()).length);
    await session.signal('send', { id: 'b', message: 'b: work' });
    expect(await Promise.all(['a', 'b'].map(session.result))).toMatchObject([answered('a'), answered('b')]);
    expect(await heard()).toMatchObject([{ id: 'a', ...answered('a') }]);
    expect((await session.audit()).turns).toEqual(['a', 'b']);
  });

  test('a steer that comes after the stored answer starts the next turn', async (context) => {
    const session = await doomedSession(kind, context, 'ordinary work work', { diesOnSaving: 'a' });
    await session.recoverWith('steer', STEER);
    expect(await Promise.all(['a', 's'].map(session.result))).toMatchObject([answered('a'), answered('s')]);
    expect((await session.audit()).turns).toEqual(['a', 's']);
  });

  test.for([
    ['stop', STOPPED],
    ['cancel', CANCELLED],
    ['steer', answered('s')],
  ])('a %s of the parent keeps the calls that its sub-agent had run', async ([name, ending], context) => {
    const session = await doomedSession(kind, context, 'work delegate(work,work,die,ordinary) work');
    await session.recoverWith(name, name === 'steer' ? STEER : {});
    expect(await session.result('a')).toMatchObject(ending);
    await session.audit();
    const [subAgent, ...others] = await session.subAgents();
    expect([resultsIn(subAgent).slice(0, 2), others]).toEqual([['did a.1.0.0.0', 'did a.1.0.1.0'], []]);
  });
});
