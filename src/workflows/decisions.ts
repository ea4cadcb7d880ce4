import { condition } from '@temporalio/workflow';
import type { Failure, PendingApproval } from '../core/protocol.js';
import { noUsage } from '../core/usage.js';
import { retire } from './approvals.js';
import { dispatch } from './dispatch.js';
import type { LiveSession } from './live-session.js';
import { isReplayingFirstRelease } from './releases.js';
import { signalWorkflow } from './reply.js';
import { mustLeaveActivities } from './rollover.js';
import type { ProposedDecision } from './state.js';
import { pendingApprovals } from './waits.js';

const findPending = ({ state }: LiveSession, id: string) =>
  pendingApprovals(state.turn?.batch).find((approval) => approval.id === id);

const needsSignature = ({ state }: LiveSession, approval: PendingApproval) =>
  approval.needsSignature || state.facts.signatures === 'required' || undefined;

export const isBeingChecked = ({ state }: LiveSession, approvalId: string): boolean =>
  !!state.decisions?.some((proposed) => proposed.approvalId === approvalId);

/** Takes someone's decision, at once or after a check. Of those on one approval, the first that is valid counts. */
export function proposeDecision(session: LiveSession, proposed: ProposedDecision): void {
  const { approvalId, decision, at } = proposed;
  const approval = findPending(session, approvalId);
  // The deadline's timer may not have been seen yet, if no worker was up.
  const isLate = !!approval?.deadline && at > Date.parse(approval.deadline) && !isReplayingFirstRelease();
  // A stop or a cancel that came in the same task has withdrawn it, though its call has yet to notice.
  const { stopping, abort } = session.state.queue[0] ?? {};
  const isWithdrawn = (stopping || !!abort) && !isReplayingFirstRelease();
  if (!approval || isLate || isWithdrawn) return conclude(session, proposed, false);
  const needsCheck =
    (decision.approved && decision.input) || needsSignature(session, approval) || isBeingChecked(session, approvalId);
  if (needsCheck && !isReplayingFirstRelease()) (session.state.decisions ??= []).push(proposed);
  else conclude(session, proposed, decide(session, proposed));
}

export async function checkDecisions(session: LiveSession): Promise<never> {
  const { state } = session;
  for (;;) {
    await condition(() => !!state.decisions?.length && !mustLeaveActivities(session));
    const proposed = state.decisions![0]!;
    const verdict = await check(session, proposed);
    if (!verdict) continue;
    state.decisions!.shift();
    if (verdict.problem) refuseDecision(session, proposed, verdict.problem);
    else conclude(session, proposed, decide(session, proposed));
  }
}

/** Gives nothing if the check is to be made again. */
async function check(session: LiveSession, proposed: ProposedDecision): Promise<{ problem?: Failure } | undefined> {
  const { approvalId: id, decision, signature } = proposed;
  const pending = findPending(session, id);
  if (!pending) return {};
  const { tool, sessionId } = pending;
  const approval = { id, tool, sessionId, needsSignature: needsSignature(session, pending) };
  const checked = await dispatch(
    session,
    'checkDecision',
    { session: session.ref, approval, decision, signature },
    {
      needs: decision.approved && decision.input ? 'agent' : 'store',
      summary: `Check the decision on ${tool}`,
      abandonIf: () => !findPending(session, id),
    },
  );
  return checked.done ? checked.value : checked.failure && { problem: checked.failure };
}

function conclude(session: LiveSession, { approvalId, ack }: ProposedDecision, wasTaken: boolean): void {
  if (ack) session.settle({ id: ack }, { ok: true, response: wasTaken, usage: noUsage() });
  if (!wasTaken) session.refuse('approve', `no approval "${approvalId}" is pending`);
}

function refuseDecision(session: LiveSession, { ack }: ProposedDecision, problem: Failure): void {
  if (ack) session.reject({ id: ack }, problem);
  session.refuse('approve', problem.message);
}

/** Returns false if no call of this session or its sub-agents waits for that approval. */
export function decide(session: LiveSession, { approvalId: id, decision, at, signature }: ProposedDecision): boolean {
  const batch = session.state.turn?.batch;
  for (const [position, progress] of Object.entries(batch?.progress ?? {})) {
    if (!progress.pending?.some((approval) => approval.id === id)) continue;
    progress.pending = progress.pending.filter((approval) => approval.id !== id);
    retire(session, batch!.reply.calls[Number(position)]!.partId, id, decision);
    if (progress.child) {
      progress.child.decided.push(id);
      void signalWorkflow(session, progress.child.id, 'approve', { id, ...decision, at, signature });
    } else Object.assign(progress, { decision, awaitsSave: decision.approved && !isReplayingFirstRelease() });
    return true;
  }
  return false;
}
