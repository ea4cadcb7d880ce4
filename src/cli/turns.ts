import type { AgentHandle } from '../client/results.js';
import type { SessionClient } from '../client/session-client.js';
import { LonghaulError } from '../core/errors.js';
import type { PendingApproval } from '../core/protocol.js';
import { formatUsage } from '../core/usage.js';
import { Display } from './display.js';
import { carryOnCommand, projectRuntime } from './project.js';
import { note, printJson } from './terminal.js';

/** Ctrl-C ends only this process. The session is left as after any crash. */
export function pauseOnInterrupt(sessionId: string): void {
  process.once('SIGINT', () => {
    note(`\nThe session is saved. To carry on: ${carryOnCommand(sessionId)}`, 'yellow');
    process.exit(130);
  });
}

/** The approvals that wait now, each with its whole input. */
export async function pendingApprovalsOf(session: SessionClient): Promise<PendingApproval[]> {
  const stored = await (await (await projectRuntime()).store()).session(session.sessionId);
  const pending = new Map(stored?.pendingApprovals?.map((approval) => [approval.id, approval]));
  if (![...pending.values()].some(({ truncated }) => truncated)) return [...pending.values()];
  for await (const event of session.events({ from: stored?.turn?.from, follow: false })) {
    if (event.type === 'approval:requested' && pending.has(event.approval.id))
      pending.set(event.approval.id, event.approval);
  }
  return [...pending.values()];
}

/** Shows the turns that `start` begins or finds, until they end. Throws if one fails. */
export async function followTurns(
  session: SessionClient,
  { json }: { json?: boolean },
  start: () => Promise<AgentHandle<unknown>[]>,
): Promise<number> {
  const display = new Display(session, { mode: json ? 'notes' : 'live' });
  const unsubscribe = session.on(display.show);
  const results = await display
    .during(async () => {
      const waiting = await pendingApprovalsOf(session);
      const handles = await start();
      for (const approval of waiting) display.offer(approval);
      return Promise.all(
        handles.map(async ({ id, final }) => ({ sessionId: session.sessionId, id, ...(await final) })),
      );
    })
    .finally(unsubscribe);
  for (const result of results) {
    if (json) printJson(result);
    else if (result.ok && process.stderr.isTTY) note(formatUsage(result.usage));
  }
  const failure = results.find(({ ok }) => !ok)?.error;
  if (failure) throw new LonghaulError(failure.code, failure.message);
  return results.length;
}
