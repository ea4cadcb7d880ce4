import { closeSync, fdatasync, openSync } from 'node:fs';
import { promisify } from 'node:util';

/**
 * Makes SQLite's commits survive power loss by syncing its write-ahead log, as `synchronous = FULL` would. This way the
 * event loop does not wait for the disk, and commits that come together share one sync.
 */
export class WriteAheadLog {
  readonly #path: string;
  #latest: Promise<unknown> = Promise.resolve();
  #next?: Promise<void>;

  constructor(databaseFile: string) {
    this.#path = `${databaseFile}-wal`;
  }

  /** A sync that is under way may have missed the caller's commit, so the caller gets the one after it. */
  sync(): Promise<void> {
    if (this.#next) return this.#next;
    this.#next = this.#latest.then(() => {
      this.#next = undefined;
      // Closing a descriptor drops the process's locks on its file, but SQLite takes none on the log.
      const log = openSync(this.#path, 'r+');
      return promisify(fdatasync)(log).finally(() => closeSync(log));
    });
    this.#latest = this.#next.catch(() => {});
    return this.#next;
  }

  /** Resolves when no sync is waiting or under way. */
  async settled(): Promise<void> {
    for (let awaited; awaited !== this.#latest;) await (awaited = this.#latest);
  }
}
