import { LonghaulError } from '../core/errors.js';
import type { GatewayLimits } from './limits.js';

/** A place for one long request. */
export interface Hold {
  /** Aborts when the place is given up: by `release`, by the caller leaving, or by the gateway closing. */
  readonly signal: AbortSignal;
  readonly release: (reason?: unknown) => void;
}

/** A `stream` can be resumed elsewhere at no cost. A `wait` ends by itself, and is worth finishing. */
type Kind = 'stream' | 'wait';

export const shuttingDown = (): LonghaulError =>
  new LonghaulError('SHUTTING_DOWN', 'The gateway is shutting down. Work that it accepted goes on: ask again.');

/** Counts the open streams and waiting requests. */
export class Holds {
  closing = false;
  readonly #limits: GatewayLimits;
  readonly #open = new Map<Hold, Kind>();
  readonly #perSession = new Map<string, number>();
  #onEmpty?: () => void;

  constructor(limits: GatewayLimits) {
    this.#limits = limits;
  }

  take(kind: Kind, sessionId: string, request: Request): Hold {
    if (this.closing) throw shuttingDown();
    const { streams, streamsPerSession } = this.#limits;
    const full =
      (this.#open.size >= streams && `The gateway has ${streams}`) ||
      ((this.#perSession.get(sessionId) ?? 0) >= streamsPerSession && `The session has ${streamsPerSession}`);
    if (full) throw new LonghaulError('TOO_MANY_STREAMS', `${full} open streams and waits. Close one, or retry.`);

    const controller = new AbortController();
    const onLeave = () => release(new LonghaulError('CANCELLED', 'The caller disconnected.'));
    const release = (reason?: unknown) => {
      if (!this.#open.delete(hold)) return;
      request.signal.removeEventListener('abort', onLeave);
      this.#count(sessionId, -1);
      controller.abort(reason);
      if (!this.#open.size) this.#onEmpty?.();
    };
    const hold = { signal: controller.signal, release };
    this.#open.set(hold, kind);
    this.#count(sessionId, 1);
    if (request.signal.aborted) onLeave();
    else request.signal.addEventListener('abort', onLeave);
    return hold;
  }

  async during<T>(sessionId: string, request: Request, wait: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const { signal, release } = this.take('wait', sessionId, request);
    return wait(signal).finally(release);
  }

  async close(graceMs: number): Promise<void> {
    this.closing = true;
    for (const [hold, kind] of this.#open) if (kind === 'stream') hold.release(shuttingDown());
    if (this.#open.size) {
      await new Promise<void>((resolve) => {
        const timer = setTimeout(resolve, graceMs);
        this.#onEmpty = () => (clearTimeout(timer), resolve());
      });
    }
    for (const hold of this.#open.keys()) hold.release(shuttingDown());
  }

  #count(sessionId: string, change: number): void {
    const count = (this.#perSession.get(sessionId) ?? 0) + change;
    if (count) this.#perSession.set(sessionId, count);
    else this.#perSession.delete(sessionId);
  }
}
