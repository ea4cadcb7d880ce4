/** Runs a task for many callers, one run at a time. A run under way may have missed a caller's work, so they get the next. */
export class SharedRuns {
  readonly #task: () => Promise<void>;
  #latest: Promise<unknown> = Promise.resolve();
  #next?: Promise<void>;

  constructor(task: () => Promise<void>) {
    this.#task = task;
  }

  request(): Promise<void> {
    if (this.#next) return this.#next;
    this.#next = this.#latest.then(() => {
      this.#next = undefined;
      return this.#task();
    });
    this.#latest = this.#next.catch(() => {});
    return this.#next;
  }

  /** Resolves when no run is waiting or under way. */
  async settled(): Promise<void> {
    for (let awaited; awaited !== this.#latest;) await (awaited = this.#latest);
  }
}
