import { AsyncLocalStorage } from 'node:async_hooks';
import { LonghaulError } from '../core/errors.js';

const turns = new AsyncLocalStorage<{ sessionId: string; running: boolean }>();

/** Marks code that a session's active turn waits for: its tools, guards, compactor and resolver. */
export function withinTurn<T>(sessionId: string, work: () => Promise<T>): Promise<T> {
  const turn = { sessionId, running: true };
  return turns.run(turn, work).finally(() => (turn.running = false));
}

export function refuseWithinTurn(sessionId: string, method: string): void {
  const turn = turns.getStore();
  if (!turn?.running || turn.sessionId !== sessionId) return;
  const message = `${method}() waits for the active turn, so awaiting it inside that turn would deadlock. Call it after the send.`;
  throw new LonghaulError('WOULD_DEADLOCK', message);
}
