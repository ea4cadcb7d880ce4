import { LonghaulError, StoreFailure } from '../core/errors.js';

/** A store that is down is waited for before any call fails, so silence for this long counts as trouble too. */
const SILENCE_MS = 2000;
/** Whoever still needs the store tries again sooner than this. */
const FAILURE_LASTS_MS = 3000;

/** What this process's recent calls say of the store. */
export class StoreHealth {
  /** In the order in which they began. */
  readonly #calls = new Set<{ startedAt: number }>();
  #lastAnswerAt = 0;
  #failure?: { message: string; at: number };

  /** Why the store cannot be used at this moment, if it cannot. */
  get trouble(): string | undefined {
    const now = performance.now();
    if (this.#failure && now - this.#failure.at < FAILURE_LASTS_MS) return this.#failure.message;
    const [oldest] = this.#calls;
    const isSilent = oldest && now - Math.max(oldest.startedAt, this.#lastAnswerAt) > SILENCE_MS;
    return isSilent ? 'The store does not answer. Check that it is up. Running sessions wait for it.' : undefined;
  }

  /** Follows one call. `explain` gives the reason for an error that is not one of ours. */
  async track<T>(call: Promise<T>, explain: (cause: unknown) => string): Promise<T> {
    const tracked = { startedAt: performance.now() };
    this.#calls.add(tracked);
    try {
      return await call;
    } catch (cause) {
      if (cause instanceof LonghaulError) throw cause;
      const failure = new StoreFailure(explain(cause), cause);
      this.#failure = { message: failure.message, at: performance.now() };
      throw failure;
    } finally {
      this.#calls.delete(tracked);
      this.#lastAnswerAt = performance.now();
    }
  }
}
