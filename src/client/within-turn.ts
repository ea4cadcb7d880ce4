import { AsyncLocalStorage } from 'node:async_hooks';
import { LonghaulError } from '../core/errors.js';

const turns = new AsyncLocalStorage<{ sessionId: string; running: boolean }>();

/** Marks code that a session's active turn waits for: its tools, guards, compactor and resolver. */
export function withinTurn<T>(sessionId: string, work: () => Promise<T>): Promise<T> {
  const turn = { sessionId, running: true };
  return turns.run(turn, work).finally(() => (turn.running = false));
}

/**
 * Starts an operation that waits for the active turn. That turn's own code may queue one and move on, but to wait for it
 * would deadlock, so there it is refused as soon as anything subscribes to it.
 */
export function afterActiveTurn<T>(sessionId: string, method: string, start: () => Promise<T>): Promise<T> {
  const turn = turns.getStore();
  if (!turn?.running || turn.sessionId !== sessionId) return start();
  const message = `${method}() waits for the active turn, so awaiting it inside that turn would deadlock. Call it after the send.`;
  let awaited = false;
  const started = new Promise(setImmediate).then(() => (awaited ? undefined : start())) as Promise<T>;
  started.catch(() => {});
  const outcome = () => {
    awaited ||= turn.running && turns.getStore() === turn;
    return awaited ? Promise.reject(new LonghaulError('WOULD_DEADLOCK', message)) : started;
  };
  return {
    // oxlint-disable-next-line unicorn/no-thenable -- being awaited is what this must notice
    then: (...handlers) => outcome().then(...handlers),
    catch: (handler) => outcome().catch(handler),
    finally: (handler) => outcome().finally(handler),
    [Symbol.toStringTag]: 'Promise',
  };
}
