import { ApplicationFailure, condition, upsertMemo, workflowInfo } from '@temporalio/workflow';
import { STORE_MEMO } from '../core/protocol.js';
import type { Opened } from '../core/steps.js';
import { dispatch, type DispatchOptions } from './dispatch.js';
import type { LiveSession } from './live-session.js';
import { isReplayingFirstRelease } from './releases.js';
import { rolloverOverdue } from './rollover.js';

export function mustOpen({ state }: LiveSession): boolean {
  const [operation] = state.queue;
  // A turn that was adopted only to be cancelled must end though no worker has its agent.
  const needsAgent = !!operation && operation.type !== 'checkpoint' && !(state.turn && operation.abort);
  return !state.opened || (!!state.awaitsAgent && needsAgent);
}

/** Loads the agent, registers the session in the store, and takes back whatever an earlier workflow left there. */
export async function open(session: LiveSession): Promise<void> {
  const opened = await dispatchOpening(session, {
    needs: 'agent',
    summary: 'Load the agent and any earlier conversation',
    abandonIf: () => !mustOpen(session),
  });
  if (!opened) return;
  const { state } = session;
  const { identity, facts, messages, problem } = opened;
  if (!state.opened) takeStored(session, opened);
  // The agent's context store may have given the session its first messages.
  session.messages = messages;
  Object.assign(state, { identity, facts, awaitsAgent: undefined });
  if (!problem || state.problem) return;
  session.refuse('start', problem);
  Object.assign(state, { problem, problemMayPass: true });
}

/** Work that comes as the workflow is closing gets what it would get from the next workflow: a new look at the agent. */
export function reopen(session: LiveSession): void {
  session.closed = false;
  if (session.state.problemMayPass && !isReplayingFirstRelease())
    Object.assign(session.state, { problem: undefined, problemMayPass: undefined, awaitsAgent: true });
}

/** Nothing can be saved until the session is open. So that a cancel or a stall is, this does not wait for the agent. */
export async function openForNews(session: LiveSession): Promise<never> {
  const { state } = session;
  for (;;) {
    await condition(
      () => !state.opened && state.journal.length > 0 && !rolloverOverdue() && !isReplayingFirstRelease(),
    );
    const abandonIf = () => state.opened;
    const opened = await dispatchOpening(session, {
      needs: 'store',
      summary: 'Load any earlier conversation',
      abandonIf,
    });
    if (!opened || state.opened) continue;
    takeStored(session, opened);
    state.awaitsAgent = true;
  }
}

async function dispatchOpening(session: LiveSession, options: DispatchOptions): Promise<Opened | undefined> {
  const startedAt = workflowInfo().startTime.getTime();
  const input = { session: session.ref, startedAt, withoutAgent: options.needs === 'store' };
  const opening = await dispatch(session, 'openSession', input, { ...options, localFirst: true });
  if (opening.done) return opening.value;
  if (opening.failure) throw ApplicationFailure.nonRetryable(opening.failure.message, opening.failure.code);
}

function takeStored(session: LiveSession, opened: Opened): void {
  const { state } = session;
  const { storeId, identity, revived, messages, epoch, step, usage, workedMs, last } = opened;
  if (session.ref.store !== storeId) upsertMemo({ [STORE_MEMO]: storeId });
  Object.assign(state, { identity, epoch, step, usage, workedMs, opened: true, hasOlderOutcomes: revived });
  state.last ??= last;
  session.messages = messages;
}
