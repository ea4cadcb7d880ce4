/** The least time between two looks at every outcome. With many waiting, it is a millisecond for each. */
const SWEEP_MS = 100;

/** Calls `onEnd` when a send's turn may have ended, until the function that it returns is called. */
type WatchTurnEnd = (onEnd: () => void) => () => void;

/**
 * Decides which of a session's awaited outcomes are worth reading. The end of a send's turn is announced, so a send is
 * not read at each step, nor at the end of each send ahead of it. One that ends with no turn, because it was refused,
 * cleared or cancelled in the queue, is found by a sweep. Any other operation is read at each change of control.
 */
export class OutcomeWatch {
  readonly #onDue: () => void;
  /** How many wait for each id. */
  readonly #awaited = new Map<string, number>();
  readonly #expectedSoon = new Set<string>();
  readonly #due = new Set<string>();
  #sweep?: NodeJS.Timeout;
  #sweptAt = 0;

  constructor(onDue: () => void) {
    this.#onDue = onDue;
  }

  get hasDue(): boolean {
    return this.#due.size > 0;
  }

  /** Returns the function that ends the wait. */
  add(id: string, watchTurnEnd?: WatchTurnEnd): () => void {
    if (!this.#awaited.size) this.#sweptAt = performance.now();
    this.#awaited.set(id, (this.#awaited.get(id) ?? 0) + 1);
    const unwatch = watchTurnEnd?.(() => this.expectSoon(id));
    if (!unwatch) this.#expectedSoon.add(id);
    this.lookAt([id]);
    return () => {
      unwatch?.();
      this.#remove(id);
    };
  }

  /** Reads this outcome now, and at each change of control until it comes. */
  expectSoon(id: string): void {
    if (!this.#awaited.has(id)) return;
    this.#expectedSoon.add(id);
    this.lookAt([id]);
  }

  onControl(): void {
    this.lookAt(this.#expectedSoon);
    if (this.#sweep || this.#expectedSoon.size === this.#awaited.size) return;
    const wait = this.#sweptAt + Math.max(SWEEP_MS, this.#awaited.size) - performance.now();
    this.#sweep = setTimeout(() => this.lookAtAll(), Math.max(wait, 0)).unref();
  }

  lookAt(ids: Iterable<string>): void {
    for (const id of ids) if (this.#awaited.has(id)) this.#due.add(id);
    if (this.hasDue) this.#onDue();
  }

  lookAtAll(): void {
    clearTimeout(this.#sweep);
    this.#sweep = undefined;
    this.#sweptAt = performance.now();
    this.lookAt(this.#awaited.keys());
  }

  takeDue(): string[] {
    const ids = [...this.#due];
    this.#due.clear();
    return ids;
  }

  #remove(id: string): void {
    const waiters = this.#awaited.get(id)! - 1;
    if (waiters) return void this.#awaited.set(id, waiters);
    this.#awaited.delete(id);
    this.#expectedSoon.delete(id);
    this.#due.delete(id);
  }
}
