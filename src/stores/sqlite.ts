import { closeSync, openSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import Sqlite from 'libsql';
import {
  decodeRows,
  encodeParameters,
  PLAIN_JSON,
  type Access,
  type ContentCodec,
  type Database,
  type Parameter,
  type Sql,
} from './sql.js';
import { WriteAheadLog } from './sqlite-log.js';
import { Watchers } from './watchers.js';

// SQLite cannot push across processes, so watchers poll: fast while there is traffic, gently when there is none.
const BUSY_POLL_MS = 3;
const QUIET_POLL_MS = 20;
const QUIET_AFTER_MS = 2000;
const LOCK_WAIT_MS = 30_000;

const isBusy = (error: unknown) => /database is locked|SQLITE_BUSY/.test(String(error));

/** Waits for another process's lock without blocking this one's event loop. */
async function whenUnlocked<T>(action: () => T): Promise<T> {
  const deadline = Date.now() + LOCK_WAIT_MS;
  for (let wait = 1; ; wait = Math.min(wait * 2, 20)) {
    try {
      return action();
    } catch (error) {
      if (!isBusy(error) || Date.now() > deadline) throw error;
    }
    await sleep(wait);
  }
}

export async function openSqlite(path: string, codec = PLAIN_JSON): Promise<Database> {
  // SQLite gives its side files the mode of the main one.
  if (path !== ':memory:') createPrivately(path);
  const connection = new Sqlite(path);
  connection.exec('PRAGMA busy_timeout = 20');
  await whenUnlocked(() =>
    connection.exec(`
      PRAGMA journal_mode = WAL;
      PRAGMA synchronous = NORMAL;
      PRAGMA secure_delete = FAST;
      CREATE TABLE IF NOT EXISTS changes (topic TEXT PRIMARY KEY, change INTEGER NOT NULL) WITHOUT ROWID;
      CREATE INDEX IF NOT EXISTS changes_in_order ON changes (change)`),
  );
  // SQLite's own name for the file, which follows links.
  const { file } = connection.prepare("SELECT file FROM pragma_database_list WHERE name = 'main'").all()[0] as {
    file: string;
  };
  return new SqliteDatabase(connection, codec, file ? new WriteAheadLog(file) : undefined);
}

function createPrivately(path: string): void {
  try {
    // Only a new file may be opened here: closing any descriptor of a database drops this process's locks on it.
    closeSync(openSync(path, 'wx', 0o600));
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'EEXIST') throw error;
  }
}

class SqliteDatabase implements Database {
  readonly #connection: Sqlite.Database;
  readonly #codec: ContentCodec;
  readonly #statements = new Map<string, Sqlite.Statement>();
  readonly #watchers = new Watchers();
  readonly #changed = new Set<string>();
  readonly #log?: WriteAheadLog;
  readonly #versionQuery: Sqlite.Statement;
  #dataVersion?: number;
  #poller?: NodeJS.Timeout;
  #lastChange = 0;
  #lastTraffic = 0;

  constructor(connection: Sqlite.Database, codec: ContentCodec, log?: WriteAheadLog) {
    this.#codec = codec;
    this.#log = log;
    this.#connection = connection;
    this.#versionQuery = connection.prepare('PRAGMA data_version');
  }

  async transact<T>(access: Access, work: Sql<T>): Promise<T> {
    let began = false;
    let flushed: Promise<void> | undefined;
    const result = await whenUnlocked(() => {
      if (began) throw new Error('The store was locked in the middle of a transaction');
      if (!this.#connection.open) throw new Error('The store is closed');
      this.#connection.exec(access === 'read' || access === 'snapshot' ? 'BEGIN' : 'BEGIN IMMEDIATE');
      began = true;
      try {
        const committed = this.#run(work);
        if (access === 'durable' || access === 'migration') flushed = this.flush();
        return committed;
      } catch (error) {
        if (this.#connection.inTransaction) this.#connection.exec('ROLLBACK');
        throw error;
      }
    });
    await flushed;
    return result;
  }

  async flush(): Promise<void> {
    await this.#log?.sync();
  }

  watch(topic: string, listener: () => void): () => void {
    this.#lastTraffic = Date.now();
    if (!this.#poller) {
      const [latest] = this.#query('SELECT max(change) AS change FROM changes', []);
      this.#lastChange = (latest?.change as number | null) ?? 0;
      this.#schedulePoll();
    }
    return this.#watchers.add(topic, listener);
  }

  async close(): Promise<void> {
    // The last connection to close removes the log.
    await this.#log?.settled();
    clearTimeout(this.#poller);
    if (this.#connection.open) this.#connection.close();
  }

  #run<T>(work: Sql<T>): T {
    const topics = new Set<string>();
    let next = work.next([]);
    while (!next.done) {
      const command = next.value;
      if ('notify' in command) topics.add(command.notify);
      next = work.next('sql' in command ? this.#query(command.sql, command.parameters) : []);
    }
    for (const topic of topics) {
      this.#query(
        `INSERT INTO changes VALUES (?, (SELECT coalesce(max(change), 0) + 1 FROM changes))
         ON CONFLICT (topic) DO UPDATE SET change = excluded.change`,
        [topic],
      );
    }
    this.#connection.exec('COMMIT');
    if (topics.size) this.#wakeSoon(topics);
    return next.value;
  }

  /** The writer goes on first, and a watcher reads once for all the commits of this turn of the event loop. */
  #wakeSoon(topics: Set<string>): void {
    if (!this.#changed.size) setImmediate(() => this.#wake());
    for (const topic of topics) this.#changed.add(topic);
  }

  #wake(): void {
    const topics = [...this.#changed];
    this.#changed.clear();
    this.#watchers.wake(topics);
  }

  #query(sql: string, parameters: Parameter[]): Record<string, unknown>[] {
    let statement = this.#statements.get(sql);
    // A write transaction holds the whole database, so there are no rows to lock.
    if (!statement) this.#statements.set(sql, (statement = this.#connection.prepare(sql.replace(/ FOR UPDATE$/, ''))));
    const values = encodeParameters(this.#codec, parameters);
    if (!sql.startsWith('SELECT')) return (statement.run(values), []);
    return decodeRows(this.#codec, statement.all(values) as Record<string, unknown>[]);
  }

  #schedulePoll(): void {
    const quiet = Date.now() - this.#lastTraffic > QUIET_AFTER_MS;
    this.#poller = setTimeout(() => this.#poll(), quiet ? QUIET_POLL_MS : BUSY_POLL_MS).unref();
  }

  #poll(): void {
    this.#poller = undefined;
    if (this.#watchers.isEmpty) return;
    this.#schedulePoll();
    try {
      // It changes only when another connection commits.
      const { data_version: version } = this.#versionQuery.get() as { data_version: number };
      if (version === this.#dataVersion) return;
      const changes = this.#query('SELECT topic, change FROM changes WHERE change > ? ORDER BY change', [
        this.#lastChange,
      ]);
      this.#dataVersion = version;
      if (!changes.length) return;
      this.#lastChange = changes.at(-1)!.change as number;
      this.#lastTraffic = Date.now();
      this.#watchers.wake(changes.map(({ topic }) => topic as string));
    } catch {
      // The next poll starts from the same change, so nothing is missed.
    }
  }
}
