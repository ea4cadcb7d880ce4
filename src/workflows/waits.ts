import type { PendingApproval } from '../core/protocol.js';
import { fitApproval } from './answers.js';
import type { Batch, CallProgress } from './state.js';

/** With `size`, each input is cut to that share of so many characters. */
export function pendingApprovals(batch: Batch | undefined, size = Infinity): PendingApproval[] {
  const all = Object.values(batch?.progress ?? {}).flatMap(({ pending }) => pending ?? []);
  return size === Infinity ? all : all.map((approval) => fitApproval(approval, size / all.length));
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
