import type { StoredSession } from '../stores/sessions.js';
import type { Store } from '../stores/store.js';

/** Cancellation comes through the store, which is far quicker than waiting for Temporal's next heartbeat. */
export function watchSession(store: Store, id: string, check: (session?: StoredSession) => void): () => void {
  // A failed read is made up for by the next write, which the store refuses once the step is closed.
  return store.watch('control', id, () => void store.session(id).then(check, () => {}));
}

export const MAX_TIMER_MS = 2 ** 31 - 1;

/** `setTimeout` fires at once for a delay above 24 days. */
export function startTimer(ms: number, action: () => void): () => void {
  let timer: NodeJS.Timeout;
  const wait = (left: number) => {
    timer = setTimeout(left > MAX_TIMER_MS ? () => wait(left - MAX_TIMER_MS) : action, Math.min(left, MAX_TIMER_MS));
  };
  wait(ms);
  return () => clearTimeout(timer);
}

/** Doubles with each failure, with jitter so that sessions which failed together do not retry together. */
export function backoff(failures: number): number {
  return Math.round(Math.min(500 * 2 ** failures, 60_000) * (0.75 + Math.random() / 4));
}
