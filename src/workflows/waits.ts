import type { PendingApproval } from '../core/protocol.js';
import type { Batch, CallProgress } from './state.js';

export function pendingApprovals(batch: Batch | undefined): PendingApproval[] {
  return Object.values(batch?.progress ?? {}).flatMap(({ pending }) => pending ?? []);
}

/** Whether every call that could be under way waits for a person or for the clock. */
export function isPaused(batch: Batch | undefined): boolean {
  if (!batch) return false;
  const open = batch.results.flatMap((called, position) => (called ? [] : position));
  const waits = ({ child, pending, wakeAt }: CallProgress = {}) =>
    child ? child.paused : !!(pending?.length || wakeAt);
  return (
    open.length > 0 &&
    (batch.reply.sequential ? open.slice(0, 1) : open).every((position) => waits(batch.progress[position]))
  );
}
