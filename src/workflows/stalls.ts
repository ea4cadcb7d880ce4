import type { StallReport } from '../core/steps.js';
import type { LiveSession } from './live-session.js';

/** A report can arrive after its activity has ended, and then means nothing. */
export function takeStallReport(session: LiveSession, { activity, reason }: StallReport): void {
  if (!session.activities.has(activity)) return;
  const before = session.activities.get(activity);
  if (reason === before?.reason) return;
  const since = before?.since ?? new Date().toISOString();
  session.activities.set(activity, reason === undefined ? undefined : { reason, since });
  if (reason === undefined) session.requestSave();
  else session.emit({ type: 'notice', kind: 'stalled', message: reason });
}

export function endActivity(session: LiveSession, activity: string): void {
  const wasStalled = !!session.activities.get(activity);
  session.activities.delete(activity);
  if (wasStalled) session.requestSave();
}
