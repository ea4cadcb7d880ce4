import { open, type FileHandle } from 'node:fs/promises';

/**
 * Makes SQLite's commits survive power loss by syncing its write-ahead log, as `synchronous = FULL` would. This way the
 * event loop does not wait for the disk, and commits that come together share one sync. SQLite keeps no lock on the log.
 */
export class WriteAheadLog {
  static async of(databaseFile: string): Promise<WriteAheadLog> {
    return new WriteAheadLog(await open(`${databaseFile}-wal`, 'r+'));
  }

  readonly #file: FileHandle;
  #latest: Promise<unknown> = Promise.resolve();
  #next?: Promise<void>;

  private constructor(file: FileHandle) {
    this.#file = file;
  }

  /** A sync that is under way may have missed the caller's commit, so the caller gets the one after it. */
  sync(): Promise<void> {
    if (this.#next) return this.#next;
    this.#next = this.#latest.then(() => {
      this.#next = undefined;
      return this.#file.datasync();
    });
    this.#latest = this.#next.catch(() => {});
    return this.#next;
  }

  async close(): Promise<void> {
    await this.#latest;
    await this.#file.close();
  }
}
