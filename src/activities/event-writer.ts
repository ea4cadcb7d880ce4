import type { TurnEventBody } from '../core/events.js';

/** Writes events in order without making their producer wait. Those that arrive together share one write. */
export class EventWriter {
  readonly #write: (events: TurnEventBody[]) => Promise<void>;
  readonly #onError: (error: unknown) => void;
  #waiting: TurnEventBody[] = [];
  #isWriteDue = false;
  #draining?: Promise<void>;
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
    await this.#draining;
  }

  /** Starts no further write. Resolves, once the one under way has ended, to the events that the caller must write. */
  async takeRest(): Promise<TurnEventBody[]> {
    this.#closed = true;
    this.#isWriteDue = false;
    await this.#draining;
    return this.#waiting.splice(0);
  }

  async #drain(): Promise<void> {
    await new Promise(setImmediate);
    try {
      while (this.#isWriteDue) {
        this.#isWriteDue = false;
        await this.#write(this.#waiting.splice(0));
      }
    } catch (error) {
      this.#waiting = [];
      this.#onError(error);
    }
    this.#draining = undefined;
  }
}
