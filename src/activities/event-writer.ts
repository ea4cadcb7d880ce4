import type { TurnEventBody } from '../core/events.js';
import { startTimer } from '../platform/timers.js';
import { requestWriteTurn } from './write-rounds.js';

/** A reply that is whole within this time is taken by `takeRest`, and needs no write of its own. */
const FIRST_EVENTS_WAIT_MS = 2;

/** Writes events in order without making their producer wait. The busier the process, the more of them share a write. */
export class EventWriter {
  readonly #write: (events: TurnEventBody[]) => Promise<void>;
  readonly #onError: (error: unknown) => void;
  #waiting: TurnEventBody[] = [];
  #isWriteDue = false;
  #hasHeldEvents = false;
  #draining?: Promise<void>;
  /** Ends the wait before a write. */
  #hurry?: () => void;
  #closed = false;

  constructor(write: (events: TurnEventBody[]) => Promise<void>, onError: (error: unknown) => void) {
    this.#write = write;
    this.#onError = onError;
  }

  readonly emit = (event: TurnEventBody): void => {
    if (this.#closed) return;
    this.#waiting.push(event);
    this.requestWrite();
  };

  /** Writes even with no event waiting, for what the write carries beside them. */
  readonly requestWrite = (): void => {
    if (this.#closed) return;
    this.#isWriteDue = true;
    this.#draining ??= this.#drain();
  };

  /** Resolves when everything emitted so far is written or has failed. Later events are dropped. */
  async close(): Promise<void> {
    this.#closed = true;
    this.#hurry?.();
    await this.#draining;
  }

  /** Starts no further write. Resolves, once the one under way has ended, to the events that the caller must write. */
  async takeRest(): Promise<TurnEventBody[]> {
    this.#isWriteDue = false;
    await this.close();
    return this.#waiting.splice(0);
  }

  async #drain(): Promise<void> {
    try {
      while (this.#isWriteDue) {
        await this.#waitFor(requestWriteTurn);
        if (this.#waiting.length && !this.#hasHeldEvents) {
          this.#hasHeldEvents = true;
          await this.#waitFor((go) => startTimer(FIRST_EVENTS_WAIT_MS, go));
          await this.#waitFor(requestWriteTurn);
        }
        if (!this.#isWriteDue) break;
        this.#isWriteDue = false;
        await this.#write(this.#waiting.splice(0));
      }
    } catch (error) {
      this.#waiting = [];
      this.#onError(error);
    }
    this.#draining = undefined;
  }

  /** `schedule` returns the function that cancels it. A closed writer waits for nothing. */
  async #waitFor(schedule: (go: () => void) => () => void): Promise<void> {
    if (this.#closed) return;
    let cancel!: () => void;
    await new Promise<void>((go) => {
      this.#hurry = go;
      cancel = schedule(go);
    });
    cancel();
  }
}
