import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { onTestFinished } from 'vitest';
import { appendEvents } from '../../src/stores/event-log.js';
import { migrate } from '../../src/stores/schema.js';
import { lock, lockOrCreate, save } from '../../src/stores/sessions.js';

export const delta = (text) => ({ type: 'text:delta', partId: 'part', delta: text });
export const times = (count, work) => Promise.all(Array.from({ length: count }, (_, index) => work(index)));

/** A database with the store's tables. `write` runs a transaction as the store does. */
export async function openDatabase(driver, location) {
  const database = await driver(location);
  onTestFinished(() => database.close());
  await database.transact('migration', migrate());
  const write = (work, ...args) => database.transact('quick', work(...args), () => work(...args));
  const read = (work, ...args) => database.transact('read', work(...args));
  return { database, write, read };
}

export function* create(id, fields = {}) {
  yield* save(Object.assign(yield* lockOrCreate(id), fields), 'control');
}

/** Returns the offset after the events. */
export function* append(id, ...events) {
  const session = yield* lock({ id });
  if (!session) throw new Error(`No session ${id}`);
  yield* appendEvents(session, 'turn', events);
  yield* save(session, 'events');
  return session.nextOffset;
}

const READY_FOR_QUERY = 'Z'.charCodeAt(0);
const ERROR = 'E'.charCodeAt(0);

/**
 * Stands in front of the test's Postgres. A round trip is counted each time that a client speaks after the server has
 * said that it is ready.
 */
export async function countingProxy(url) {
  const target = new URL(url);
  const counts = { trips: 0, errors: 0 };
  const sockets = new Set();
  const server = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ host: target.hostname, port: Number(target.port), noDelay: true });
    let unread = Buffer.alloc(0);
    let isReady = false;
    client.on('data', () => {
      if (isReady) counts.trips++;
      isReady = false;
    });
    upstream.on('data', (chunk) => {
      unread = Buffer.concat([unread, chunk]);
      while (unread.length >= 5 && unread.length > unread.readInt32BE(1)) {
        if (unread[0] === READY_FOR_QUERY) isReady = true;
        if (unread[0] === ERROR) counts.errors++;
        unread = unread.subarray(1 + unread.readInt32BE(1));
      }
    });
    for (const [from, to] of [
      [client, upstream],
      [upstream, client],
    ]) {
      sockets.add(from);
      from.on('error', () => to.destroy()).pipe(to);
    }
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  const proxied = Object.assign(new URL(url), { port: server.address().port, search: '?sslmode=disable' });
  /** What `work` costs. */
  async function count(work) {
    Object.assign(counts, { trips: 0, errors: 0 });
    await work();
    return { ...counts };
  }
  return { url: proxied.href, count };
}
