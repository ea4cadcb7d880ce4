import {
  ApplicationFailure,
  CancellationScope,
  condition,
  scheduleActivity,
  scheduleLocalActivity,
} from '@temporalio/workflow';
import type { Outcome } from '../core/protocol.js';
import { noUsage } from '../core/usage.js';
import { owesReport, runBackground } from './background.js';
import { inline } from './converter.js';
import type { LiveSession } from './live-session.js';
import { mustOpen, open, reopen } from './opening.js';
import { handleQueries } from './queries.js';
import { reconcile } from './reconciliation.js';
import { restore, rollOver, rolloverDue, rolloverOverdue } from './rollover.js';
import { cancel, clear, handleSignals } from './signals.js';
import { startSession } from './start.js';
import type { Operation } from './state.js';
import { stopClock } from './time-budget.js';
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

  await CancellationScope.nonCancellable(() => Promise.race([run(session), runBackground(session)]));
  if (cancellation) throw cancellation;
  return resultOf(session);
}

const mustAct = (session: LiveSession) => session.isOutOfStep || rolloverDue(session);

async function run(session: LiveSession): Promise<void> {
  const { state } = session;
  const mayClose = () => state.closing || state.closeWhenIdle || !!state.problem;
  const isSettled = () =>
    !state.journal.length && !session.messagesInFlight && !state.notices.length && !owesReport(session);
  for (;;) {
    const operation = state.queue[0];
    if (operation && session.closed) reopen(session);
    if (session.isOutOfStep && !rolloverOverdue()) await reconcile(session);
    else if (rolloverDue(session)) {
      await condition(() => !session.messagesInFlight);
      // The next run knows of no stall until its own activities report one.
      if (session.stalled) session.requestSave();
      stopClock(session);
      await rollOver(session);
    } else if (mustOpen(session)) await open(session);
    else if (operation) await perform(session, operation);
    else if (!mayClose()) await condition(() => state.queue.length > 0 || mayClose() || mustAct(session));
    else if (!session.closed) {
      session.closed = true;
      session.requestSave();
    } else if (isSettled()) return;
    else await condition(() => isSettled() || state.queue.length > 0 || mustAct(session));
  }
}

async function perform(session: LiveSession, operation: Operation): Promise<void> {
  const { state, checkpoints, messages } = session;
  if (operation.type === 'checkpoint') {
    checkpoints.set(operation.id, messages);
    if (checkpoints.size > RECENT_CHECKPOINTS) checkpoints.delete(checkpoints.keys().next().value!);
    const response = { epoch: state.epoch, length: messages.length };
    session.settle(operation, { ok: true, response, usage: noUsage() });
  } else if (state.problem) session.reject(operation, { kind: 'model', code: 'refused', message: state.problem });
  else if (state.identity.agent || state.host) await advance(session, operation);
  // An inline session that was revived from outside: only its own program can run it.
  else await condition(() => !!state.host || state.queue[0] !== operation || mustAct(session));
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

/** Answers with a worker's identity: that of this one, or of whichever answers on `taskQueue` within a second. */
export function storeCheck(taskQueue?: string): Promise<string | null> {
  if (!taskQueue) return scheduleLocalActivity('identifyWorker', [], { startToCloseTimeout: '1s' });
  return scheduleActivity<string>('identifyWorker', [], { taskQueue, scheduleToCloseTimeout: '1s' }).catch(() => null);
}
