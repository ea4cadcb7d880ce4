import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { keepSecret } from '../core/secrets.js';
import { announce, PostgresListener } from './postgres-listener.js';
import { connectAsPsql } from './postgres-tls.js';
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

const POOL_SIZE = 10;
const CONNECT_TIMEOUT_MS = 10_000;
const STATEMENT_TIMEOUT_MS = 60_000;
/** How long work waits for a server that was there before. */
const RESTART_WAIT_MS = 15_000;
const RETRY_MS = 100;

// A process that freezes in a transaction must not keep its session locked.
const SET_UP = "SET search_path = longhaul; SET idle_in_transaction_session_timeout = '20s'";
const BEGIN_WRITE = 'BEGIN ISOLATION LEVEL READ COMMITTED';

const BEGIN: Record<Exclude<Access, 'read'>, string> = {
  snapshot: 'BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY',
  // Readers outlive a crash of the server, so an event that they have seen must too: quick writes are flushed as well.
  quick: BEGIN_WRITE,
  durable: BEGIN_WRITE,
  // `CREATE SCHEMA IF NOT EXISTS` would need the right to create one even where an administrator has made it.
  migration: `${BEGIN_WRITE}; SELECT pg_advisory_xact_lock(hashtext('longhaul.migration'));
    DO $$ BEGIN
      IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'longhaul') THEN CREATE SCHEMA longhaul; END IF;
    END $$`,
};

const ignore = () => {};
/** Class 57P is a server that is stopping or starting. Any other answer from the server would be the same again. */
const isOutage = (error: unknown) => !(error instanceof pg.DatabaseError) || !!error.code?.startsWith('57P');

async function throughRestart<T>(action: () => Promise<T>, isOver: () => boolean): Promise<T> {
  const deadline = Date.now() + RESTART_WAIT_MS;
  for (;;) {
    try {
      return await action();
    } catch (error) {
      if (!isOutage(error) || isOver() || Date.now() > deadline) throw error;
    }
    await sleep(RETRY_MS);
  }
}

export function openPostgres(url: string, codec = PLAIN_JSON): Promise<Database> {
  return connectAsPsql(url, (route) => openPool(route, codec));
}

async function openPool(route: pg.ClientConfig, codec: ContentCodec): Promise<Database> {
  const types = new pg.TypeOverrides();
  types.setTypeParser(pg.types.builtins.INT8, Number);
  const config: pg.ClientConfig = {
    ...route,
    fallback_application_name: 'longhaul',
    connectionTimeoutMillis: CONNECT_TIMEOUT_MS,
    query_timeout: STATEMENT_TIMEOUT_MS,
    keepAlive: true,
    keepAliveInitialDelayMillis: 10_000,
    types,
  };
  keepSecret(new pg.Client(config).password);
  const pool = new pg.Pool({
    ...config,
    max: POOL_SIZE,
    pipeline: true,
    allowExitOnIdle: true,
    // A lost connection also fails its statements, and that is where it is handled.
    onConnect: (client) => client.on('error', ignore).query(SET_UP),
  }).on('error', ignore);
  (await pool.connect()).release();
  return new PostgresDatabase(pool, new PostgresListener(config), codec);
}

class PostgresDatabase implements Database {
  readonly #pool: pg.Pool;
  readonly #listener: PostgresListener;
  readonly #codec: ContentCodec;
  readonly #statements = new Map<string, { name: string; text: string }>();
  readonly #running = new Set<Promise<unknown>>();
  #closed?: Promise<void>;

  constructor(pool: pg.Pool, listener: PostgresListener, codec: ContentCodec) {
    this.#pool = pool;
    this.#listener = listener;
    this.#codec = codec;
  }

  async transact<T>(access: Access, work: Sql<T>): Promise<T> {
    if (this.#closed) throw new Error('The store is closed');
    const running = access === 'read' ? this.#read(work) : this.#inTransaction(BEGIN[access], work);
    this.#running.add(running);
    return running.finally(() => this.#running.delete(running));
  }

  /** Every commit here is durable. */
  async flush(): Promise<void> {}

  watch(topic: string, listener: () => void): () => void {
    return this.#listener.watch(topic, listener);
  }

  /** Lets work finish first: a pool that is ending never answers those who wait for a connection. */
  close(): Promise<void> {
    return (this.#closed ??= Promise.allSettled([...this.#running, this.#listener.close()]).then(() =>
      this.#pool.end(),
    ));
  }

  async #read<T>(work: Sql<T>): Promise<T> {
    let next = work.next([]);
    while (!next.done) {
      if (!('sql' in next.value)) throw new Error('A read cannot notify');
      const query = this.#prepare(next.value.sql, next.value.parameters);
      next = work.next(this.#decode(await this.#patiently(() => this.#pool.query(query))));
    }
    return next.value;
  }

  /** Only a SELECT waits for its answer. If another statement fails, so does all that follows it, COMMIT included. */
  async #inTransaction<T>(begin: string, work: Sql<T>): Promise<T> {
    const client = await this.#patiently(() => this.#pool.connect());
    let failure: Error | undefined;
    const send = (query: string | pg.QueryConfig) =>
      client.query(query).catch((error: Error) => void (failure ??= error));
    const ask = async (query: string | pg.QueryConfig) => {
      const result = await send(query);
      if (failure) throw failure;
      return result!;
    };
    try {
      const topics = new Set<string>();
      void send(begin);
      let next = work.next([]);
      while (!next.done) {
        const command = next.value;
        let rows: unknown[] = [];
        if ('notify' in command) topics.add(command.notify);
        else {
          const query = this.#prepare(command.sql, command.parameters);
          if (command.sql.startsWith('SELECT')) rows = this.#decode(await ask(query));
          else void send(query);
        }
        next = work.next(rows);
      }
      // After the commit, since a transaction that notifies holds a server-wide lock while it flushes. It is one
      // message, so the server does both even if this process dies.
      await ask(['COMMIT', ...[...topics].map(announce)].join('; '));
      return next.value;
    } catch (error) {
      if (!failure) await send('ROLLBACK');
      throw error;
    } finally {
      // A connection that has failed is closed, which rolls it back.
      client.release(failure);
    }
  }

  #patiently<T>(action: () => Promise<T>): Promise<T> {
    return throughRestart(action, () => !!this.#closed);
  }

  #prepare(sql: string, parameters: Parameter[]): pg.QueryConfig {
    let statement = this.#statements.get(sql);
    if (!statement) {
      let count = 0;
      statement = { name: `longhaul_${this.#statements.size}`, text: sql.replaceAll('?', () => `$${++count}`) };
      this.#statements.set(sql, statement);
    }
    return { ...statement, values: encodeParameters(this.#codec, parameters) };
  }

  #decode({ rows }: pg.QueryResult<Record<string, unknown>>): unknown[] {
    return decodeRows(this.#codec, rows);
  }
}
