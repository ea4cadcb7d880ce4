import type { Socket } from 'node:net';
import pg from 'pg';
import { Watchers } from './watchers.js';

const CHANNEL = 'longhaul';
const RECONNECT_MS = 250;

/** The statement that wakes a topic's watchers in every process. */
export const announce = (topic: string): string => `NOTIFY ${CHANNEL}, ${pg.escapeLiteral(topic)}`;

/** The one connection on which a process hears of changes. It opens with the first watcher. */
export class PostgresListener {
  readonly #config: pg.ClientConfig;
  readonly #watchers = new Watchers();
  #client?: pg.Client;
  #retry?: NodeJS.Timeout;
  #closed = false;

  constructor(config: pg.ClientConfig) {
    this.#config = config;
  }

  watch(topic: string, listener: () => void): () => void {
    const stop = this.#watchers.add(topic, listener);
    if (!this.#retry) void this.#listen();
    return stop;
  }

  async close(): Promise<void> {
    this.#closed = true;
    clearTimeout(this.#retry);
    this.#client?.connection.stream.destroy();
  }

  async #listen(): Promise<void> {
    this.#retry = undefined;
    if (this.#client || this.#closed || this.#watchers.isEmpty) return;
    const client = (this.#client = new pg.Client(this.#config));
    const onLost = () => {
      if (this.#client !== client) return;
      this.#client = undefined;
      client.connection.stream.destroy();
      this.#retry = setTimeout(() => void this.#listen(), RECONNECT_MS).unref();
    };
    client.on('error', onLost).on('notification', ({ payload = '' }) => this.#watchers.wake([payload]));
    try {
      await client.connect();
      (client.connection.stream as Socket).unref();
      await client.query(`LISTEN ${CHANNEL}`);
    } catch {
      return onLost();
    }
    // Nothing was heard until now, so anything may have changed.
    this.#watchers.wake();
  }
}
