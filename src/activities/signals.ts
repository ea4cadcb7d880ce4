import type { StoredSession } from '../stores/sessions.js';
import type { Store } from '../stores/store.js';

/** Settles as `work` does, or rejects as soon as the signal aborts, even if `work` ignores it. */
export function unlessAborted<T>(signal: AbortSignal, work: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener('abort', abort, { once: true });
    work.then(resolve, reject).finally(() => signal.removeEventListener('abort', abort));
  });
}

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
