// Temporal holds signals back while local activities follow one another. A program that stops, steers or cancels a turn
// which it runs itself, as from a tool or a listener, expects that to count before the next step.
import { LRUCache } from 'lru-cache';

/** By then any run of local activities has ended anyway. */
const RELEVANT_MS = 2000;

const sending = new LRUCache<string, Promise<unknown>>({ max: 10_000, ttl: RELEVANT_MS });

/** Call it in the same instant as the user's call. `sent` settles when Temporal has the signal. */
export function noteOwnSignal(sessionId: string, sent: Promise<unknown>): void {
  sending.set(sessionId, Promise.allSettled([sending.get(sessionId), sent]));
}

/** If this process has lately signalled the session, resolves when Temporal has those signals. Each is given once. */
export function takeOwnSignals(sessionId: string): Promise<unknown> | undefined {
  const sent = sending.get(sessionId);
  sending.delete(sessionId);
  return sent;
}
