// What clients note in the store about signals that no worker may have read yet.
import { identityOf } from '../core/journal.js';
import { isRecord, type Json } from '../core/json.js';
import { LIMITS } from '../core/limits.js';
import { ownerProblem, type Owner } from '../core/owner.js';
import { DEFINED_AGENT } from '../core/protocol.js';
import { isAtRest, lockById, lockOrCreate, save, saveQuietly, type StoredSession } from './sessions.js';
import type { Sql } from './sql.js';

/** A claim whose signal has not been confirmed by then belongs to a client that died. */
export const SENDING_MS = 10_000;

/** A session's agent and params are fixed once it has a conversation, or while it has work. */
export const hasOwner = (session: StoredSession): boolean =>
  session.nextPosition > 0 || session.state !== 'closed' || !!session.sentAt;

/** Why a session takes no more work from this sender. */
export type Refusal = { isFull: true } | { isFull?: false; ownerProblem: string };

function isFull(session: StoredSession, characters: number): boolean {
  const { queued = 0, unread = { count: 0, characters: 0 } } = session;
  const active = isAtRest(session.state) ? 0 : 1;
  const hasTooMany = active + queued + unread.count > LIMITS.queuedOperations;
  return hasTooMany || (unread.count > 0 && unread.characters + characters > LIMITS.unreadSends);
}

/** Admits work whose signal has so many characters. The session becomes the sender's if it is nobody's. */
export function* expectWork(id: string, owner: Owner, characters = 0): Sql<Refusal | undefined> {
  const session = yield* lockOrCreate(id);
  const { agent, params, isInline } = owner;
  if (hasOwner(session)) {
    const problem = ownerProblem(owner, session);
    if (problem) return { ownerProblem: problem };
  } else if (agent || isInline) {
    const named = isRecord(agent) ? { agent: DEFINED_AGENT, definition: agent as Json } : { agent };
    // An empty fork keeps the agent of its source.
    if (!session.seed) Object.assign(session, identityOf({ ...named, params }));
  }
  if (isFull(session, characters)) return { isFull: true };
  const { count = 0, characters: before = 0 } = session.unread ?? {};
  session.unread = { count: count + 1, characters: before + characters };
  if (isAtRest(session.state)) session.sentAt ??= Date.now();
  yield* save(session, 'control');
}

/** For a session that has no workflow. */
export function* forgetQueue(id: string): Sql<void> {
  const session = yield* lockById(id);
  if (session) yield* saveQuietly(Object.assign(session, { queued: undefined, unread: undefined }));
}

/** The work that was expected at `sentAt` never arrived, or turned out to be none. */
export function* expectNothing(id: string, sentAt: number): Sql<void> {
  const session = yield* lockById(id);
  if (session?.sentAt === sentAt)
    yield* save(Object.assign(session, { sentAt: undefined, unread: undefined }), 'control');
}

/**
 * Of all who answer one approval, only the first may send a decision, so each learns at once whether theirs counts.
 * `unknown` means that the store does not have the approval as pending.
 */
export function* claimDecision(id: string, approvalId: string, ack: string): Sql<'claimed' | 'closed' | 'unknown'> {
  const session = yield* lockById(id);
  const approval = session?.pendingApprovals?.find((pending) => pending.id === approvalId);
  if (!session || !approval) return 'unknown';
  const now = Date.now();
  const live = (session.decisions ?? []).filter(({ unsentSince = now }) => now - unsentSince < SENDING_MS);
  const isLate = approval.deadline !== undefined && now > Date.parse(approval.deadline);
  if (isLate || live.some((claim) => claim.approvalId === approvalId)) return 'closed';
  session.decisions = [...live, { approvalId, ack, unsentSince: now }];
  yield* save(session, 'events');
  return 'claimed';
}

/** Keeps a claim until the workflow answers it, or gives it up if its decision could not be sent. */
export function* settleClaim(id: string, ack: string, wasSent: boolean): Sql<void> {
  const session = yield* lockById(id);
  const claim = session?.decisions?.find((candidate) => candidate.ack === ack);
  if (!session || !claim) return;
  claim.unsentSince = undefined;
  if (!wasSent) session.decisions = session.decisions!.filter((other) => other !== claim);
  yield* save(session, 'events');
}

/** The approvals that nobody has answered. */
export function unansweredApprovals({ pendingApprovals = [], decisions = [] }: StoredSession) {
  const answered = decisions.filter(({ unsentSince }) => !unsentSince).map(({ approvalId }) => approvalId);
  return pendingApprovals.filter(({ id }) => !answered.includes(id));
}
