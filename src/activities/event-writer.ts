import type { TurnEventBody } from '../core/events.js';

/** Writes events in order without making their producer wait. Those that arrive together share one write. */
export class EventWriter {
  readonly #write: (events: TurnEventBody[]) => Promise<void>;
  readonly #onError: (error: unknown) => void;
  #waiting: TurnEventBody[] = [];
  #draining?: Promise<void>;
  #closed = false;

  constructor(write: (events: TurnEventBody[]) => Promise<void>, onError: (error: unknown) => void) {
    this.#write = write;
    this.#onError = onError;
  }

  readonly emit = (event: TurnEventBody): void => {
    if (this.#closed) return;
    this.#waiting.push(event);
    this.#draining ??= this.#drain();
  };

  /** Resolves when everything emitted so far is written or has failed. Later events are dropped. */
  async close(): Promise<void> {
    this.#closed = true;
    await this.#draining;
  }

  async #drain(): Promise<void> {
    await new Promise(setImmediate);
    try {
      while (this.#waiting.length) await this.#write(this.#waiting.splice(0));
    } catch (error) {
      this.#waiting = [];
      this.#onError(error);
    }
    this.#draining = undefined;
  }
}
