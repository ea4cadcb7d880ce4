import { ApplicationFailure, CancellationScope, condition, upsertMemo, workflowInfo } from '@temporalio/workflow';
import { isRecord, type Json } from '../core/json.js';
import { idProblem, LIMITS } from '../core/limits.js';
import { STORE_MEMO, type Outcome } from '../core/protocol.js';
import { sizeProblem } from '../core/requests.js';
import { noUsage } from '../core/usage.js';
import { inline } from './converter.js';
import { dispatch } from './dispatch.js';
import { LiveSession } from './live-session.js';
import { handleQueries } from './queries.js';
import { restore, rollOver, rolloverDue } from './rollover.js';
import { abortOperation, cancel, clear, handleSignals, send } from './signals.js';
import { initialState, type Operation } from './state.js';
import { advance } from './turn.js';

const RECENT_CHECKPOINTS = 8;

/** One agent session. It holds no user code, so agents can change freely under running sessions. */
export async function agentSession(start?: unknown, ...pages: unknown[]): Promise<Outcome | null> {
  const session = restore(start, pages) ?? startSession(start);
  handleSignals(session);
  handleQueries(session);

  let cancellation: unknown;
  CancellationScope.current().cancelRequested.catch((failure: unknown) => {
    cancellation = failure;
    session.state.closing = true;
    clear(session, {});
    cancel(session, {});
  });

  await CancellationScope.nonCancellable(() =>
    Promise.race([run(session), saveJournal(session), expireSends(session)]),
  );
  if (cancellation) throw cancellation;
  return resultOf(session);
}

async function run(session: LiveSession): Promise<void> {
  const { state } = session;
  const mayClose = () => state.closing || state.closeWhenIdle || !!state.problem;
  for (;;) {
    const operation = state.queue[0];
    session.closed &&= !operation;
    if (rolloverDue(session)) {
      await condition(() => !session.repliesInFlight);
      await rollOver(session);
    } else if (!state.opened) await open(session);
    else if (operation) await perform(session, operation);
    else if (!mayClose()) await condition(() => state.queue.length > 0 || mayClose() || rolloverDue(session));
    else if (!session.closed) {
      session.closed = true;
      session.record({ type: 'events', events: [] });
    } else if (state.journal.length || session.repliesInFlight) {
      const isSaved = () => !state.journal.length && !session.repliesInFlight;
      await condition(() => isSaved() || state.queue.length > 0 || rolloverDue(session));
    } else return;
  }
}

function startSession(start: unknown): LiveSession {
  const session = new LiveSession(initialState(), []);
  const problem = applyStart(session, start ?? {});
  if (!problem) return session;
  if (session.state.closeWhenIdle) throw ApplicationFailure.nonRetryable(`Malformed start: ${problem}`, 'refused');
  session.refuse('start', problem);
  return session;
}

function applyStart(session: LiveSession, start: unknown): string | void {
  if (!isRecord(start)) return 'the argument must be a JSON object: { "agent": "…" }';
  const { state } = session;
  const { agent, params, closeWhenIdle, message } = start;
  state.closeWhenIdle = !!closeWhenIdle;
  const problem =
    (idProblem(workflowInfo().workflowId) && `the session id ${idProblem(workflowInfo().workflowId)}`) ||
    ((agent ?? undefined) !== undefined && idProblem(agent) && `"agent" ${idProblem(agent)}`) ||
    (typeof (closeWhenIdle ?? false) !== 'boolean' && '"closeWhenIdle" must be true or false') ||
    sizeProblem(params, LIMITS.params, '"params"');
  if (problem) return (state.problem = problem);
  state.agent = (agent ?? undefined) as string | undefined;
  state.params = (params ?? undefined) as Json | undefined;
  if ((message ?? undefined) === undefined) return;
  const id = start.id ?? undefined;
  return id !== undefined && idProblem(id) ? `"id" ${idProblem(id)}` : send(session, { ...start, id: id as string });
}

/** Registers the session in the store, and takes back whatever an earlier workflow of the same id left there. */
async function open(session: LiveSession): Promise<void> {
  const { state } = session;
  const input = { session: session.ref, startedAt: workflowInfo().startTime.getTime() };
  const opening = await dispatch(session, 'openSession', input, { needs: 'agent', summary: 'Open the session' });
  if (!opening.done) return;
  const { messages, revived, problem, agent, params, storeId, ...stored } = opening.value;
  upsertMemo({ [STORE_MEMO]: storeId });
  Object.assign(state, stored, { agent, params, opened: true, hasOlderOutcomes: revived });
  session.messages = messages;
  if (problem && !state.problem) session.refuse('start', (state.problem = problem));
}

async function perform(session: LiveSession, operation: Operation): Promise<void> {
  const { state, checkpoints, messages } = session;
  if (operation.type === 'checkpoint') {
    checkpoints.set(operation.id, messages);
    if (checkpoints.size > RECENT_CHECKPOINTS) checkpoints.delete(checkpoints.keys().next().value!);
    const response = { epoch: state.epoch, length: messages.length };
    session.settle(operation, { ok: true, response, usage: noUsage() });
  } else if (state.problem) session.reject(operation, { kind: 'model', code: 'refused', message: state.problem });
  else if (state.agent || state.host) await advance(session, operation);
  // An inline session that was revived from outside: only its own program can run it.
  else await condition(() => !!state.host || state.queue[0] !== operation || rolloverDue(session));
}

/** Entries normally ride the next model step. This saves those that the workflow would otherwise sleep on. */
async function saveJournal(session: LiveSession): Promise<never> {
  for (;;) {
    await condition(() => session.state.opened && session.hasUncarriedEntries);
    const input = { session: session.ref, journal: session.carryJournal() };
    await dispatch(session, 'saveSession', input, { needs: 'store', summary: 'Save to the store' });
  }
}

async function expireSends(session: LiveSession): Promise<never> {
  const nextDeadline = () => Math.min(...session.state.queue.map(({ deadline }) => deadline ?? Infinity));
  for (;;) {
    const deadline = nextDeadline();
    const moved = () => nextDeadline() !== deadline;
    if (deadline === Infinity) await condition(moved);
    else if (!(await condition(moved, Math.max(1, deadline - Date.now()), { summary: 'Send timeout' }))) {
      for (const operation of session.state.queue.filter((queued) => queued.deadline === deadline)) {
        const message = `The send did not finish within its timeout of ${operation.request?.timeout} ms.`;
        abortOperation(session, operation, { kind: 'model', code: 'timeout', message });
      }
    }
  }
}

function resultOf(session: LiveSession): Outcome | null {
  const { closeWhenIdle, problem, lastSendId, refused } = session.state;
  const outcome = session.findOutcome(lastSendId)?.outcome;
  if (problem) throw ApplicationFailure.nonRetryable(problem, 'refused');
  if (!closeWhenIdle) return outcome ? inline({ ...outcome }) : null;
  if (!outcome) throw ApplicationFailure.nonRetryable(refused.at(-1)?.reason ?? 'No message was sent.', 'refused');
  if (!outcome.ok) throw ApplicationFailure.nonRetryable(outcome.error.message, outcome.error.code, outcome);
  return inline({ ...outcome });
}
