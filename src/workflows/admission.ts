import { referencesIn } from '../core/long-texts.js';
import { isRetriedWhenRepeated, NOTHING_TO_RETRY } from '../core/outcomes.js';
import { ownerProblem } from '../core/owner.js';
import type { OutcomeRecord } from '../core/protocol.js';
import { guardedPartsOf } from '../core/requests.js';
import type { Admission } from '../core/steps.js';
import { dispatch } from './dispatch.js';
import type { LiveSession } from './live-session.js';
import type { Operation } from './state.js';
import { timeLeft } from './time-budget.js';

/**
 * Whether an operation may begin. Most sends need no check. The rest cost one activity, before anything is committed.
 * An operation that is still queued after a "no" is to be asked about again.
 */
export async function admit(session: LiveSession, operation: Operation): Promise<boolean> {
  const { state } = session;
  const mismatch = operation.owner && ownerProblem(operation.owner, state.identity);
  if (mismatch) session.turnAway(operation, `The session ${mismatch}.`);
  if (mismatch || !nameLastTurn(session, operation)) return false;

  const { id, request = {}, retry } = operation;
  const { seal, schema, options, message = '' } = request;
  const guarded = guardedPartsOf({ message, options });
  const mayBeKnown = retry ? retry !== 'granted' : operation.mayRepeat && state.hasOlderOutcomes;
  const unverified =
    operation.isUnverified && (state.facts.signatures || schema || retry) ? { ...request, id } : undefined;
  const texts = referencesIn(request);
  // A time budget that is used up may have been raised since.
  if (!guarded && !schema && !mayBeKnown && !unverified && !texts.length && timeLeft(session) > 0) return true;
  const checked = await dispatch(
    session,
    'admitSend',
    { session: session.ref, id, guarded, seal, schema, unverified, texts, journal: retry && session.carryJournal() },
    { needs: 'agent', summary: `Check send ${id}`, localFirst: true, abandonIf: () => !!operation.abort },
  );
  if (operation.abort) return false;
  if (!checked.done) {
    if (checked.failure) session.turnAway(operation, checked.failure.message);
    return false;
  }

  const { known, problem, isVerified, timeBudget } = checked.value;
  state.facts.timeBudget = timeBudget;
  if (isVerified) operation.isUnverified = false;
  if (known && retry !== 'granted') return takeKnown(session, operation, known, checked.value);
  if (retry === 'named') dropRetry(session, operation, NOTHING_TO_RETRY);
  else if (problem) session.turnAway(operation, problem);
  return retry !== 'named' && !problem;
}

/** A retry that named no send learns which was last only now, since the session may have been opened for it. */
function nameLastTurn(session: LiveSession, operation: Operation): boolean {
  if (operation.retry !== 'last') return true;
  const { last } = session.state;
  if (last?.status !== 'failed') {
    dropRetry(session, operation, NOTHING_TO_RETRY);
    return false;
  }
  session.forgetOutcome(last.id);
  Object.assign(operation, { id: last.id, retry: 'named' });
  return true;
}

function dropRetry(session: LiveSession, operation: Operation, reason: string): void {
  session.state.queue = session.state.queue.filter((queued) => queued !== operation);
  session.refuse('retry', reason);
  session.requestSave();
}

/** The operation's id has an outcome already. Returns whether its turn is to begin all the same. */
function takeKnown(session: LiveSession, operation: Operation, known: OutcomeRecord, admission: Admission): boolean {
  const { failed, problem } = admission;
  const { id, retry } = operation;
  const { last } = session.state;
  // A refusal of a malformed send has no fingerprint.
  if (retry !== 'named' && known.fingerprint !== operation.fingerprint) {
    session.replay({ id, retry }, known);
    session.turnAway(operation, `id "${id}" was used for something else`);
    return false;
  }
  const isLast = last?.id === id;
  const isRetried =
    failed &&
    (retry === 'named'
      ? isLast && last.status === 'failed'
      : isRetriedWhenRepeated({ outcome: known.outcome, hadTurn: failed.hadTurn, isLast }));
  if (!isRetried || problem) {
    if (isRetried || retry === 'named') session.refuse('retry', problem || NOTHING_TO_RETRY);
    session.replay(operation, known);
    return false;
  }

  operation.retry = 'granted';
  if (retry === 'named') {
    const { timeout } = failed.request ?? {};
    operation.request = { ...failed.request, traceparent: operation.request?.traceparent };
    operation.fingerprint = known.fingerprint;
    operation.deadline = timeout && Date.now() + timeout;
  }
  if (failed.hadTurn) {
    operation.request = { ...operation.request, message: undefined };
    operation.spentBefore = known.outcome.usage;
    return true;
  }
  if (retry !== 'named') return true;
  // The stored send never passed these checks itself.
  operation.isUnverified = true;
  return false;
}
