import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { connect as connectSocket, createServer } from 'node:net';
import { join } from 'node:path';
import { Client, Connection } from '@temporalio/client';
import Sqlite from 'libsql';
import { onTestFinished } from 'vitest';
import { call, scratch, scriptedConfig, simpleTool } from '../support/harness.js';
import { query } from '../support/postgres-server.mjs';
import { freshDatabase, noPostgres } from '../support/postgres.js';
import { startTemporal } from '../support/temporal-server.mjs';

const lastSaid = (messages) => messages.findLast(({ role }) => role === 'user').content;

/** Pays once for each message that starts with "pay", and then repeats the message. */
export function payer(config = {}, toolOptions = {}) {
  const paid = [];
  const pay = simpleTool('pay', ({ what }) => (paid.push(what), `paid: ${what}`), toolOptions);
  const script = ({ messages }) => {
    const said = lastSaid(messages);
    const isDue = messages.at(-1).role === 'user' && said.startsWith('pay');
    return isDue ? call('pay', { what: said }) : `answer to ${said.slice(0, 40)}`;
  };
  return { paid, agent: scriptedConfig(script, { tools: [pay], ...config }) };
}

function querySqlite(path, sql) {
  const database = new Sqlite(path);
  try {
    database.exec('PRAGMA busy_timeout = 5000');
    return sql.startsWith('SELECT') ? database.prepare(sql).all() : database.exec(sql);
  } finally {
    database.close();
  }
}

/** Each kind of store, with a way to run SQL on it beside Longhaul. */
export const STORES = [
  {
    name: 'SQLite',
    locate: async () => join(scratch(), 'store.db'),
    sql: async (path, sql) => querySqlite(path, sql),
    tables:
      "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'backup%' AND name <> 'announcements'",
  },
  {
    name: 'Postgres',
    skip: noPostgres,
    tags: ['slow'],
    locate: freshDatabase,
    sql: (url, sql) => query(`${url}?options=-csearch_path%3Dlonghaul`, sql),
    tables: "SELECT tablename AS name FROM pg_tables WHERE schemaname = 'longhaul' AND tablename NOT LIKE 'backup%'",
  },
];

/** Copies every table, and returns the function that puts them back. */
export async function backUp({ sql, tables }, location) {
  const names = (await sql(location, tables)).map(({ name }) => name);
  const inOneTransaction = (statementFor) => sql(location, `BEGIN; ${names.map(statementFor).join('; ')}; COMMIT`);
  await inOneTransaction((name) => `CREATE TABLE backup_${name} AS SELECT * FROM ${name}`);
  return () => inOneTransaction((name) => `DELETE FROM ${name}; INSERT INTO ${name} SELECT * FROM backup_${name}`);
}

/** A Temporal server that only this test uses, with the settings by which to reach it. */
export async function ownServer(options?) {
  const folder = scratch();
  const server = await startTemporal(folder, options);
  const temporal = new Client({ connection: Connection.lazy({ address: server.address }) });
  onTestFinished(() => temporal.connection.close().then(() => server.kill()));
  return { server, folder, temporal, settings: { address: server.address, taskQueue: `test-${randomUUID()}` } };
}

/** A link to a port on loopback that can be cut. */
export async function link(port) {
  const sockets = new Set();
  let isCut = false;
  const server = createServer((near) => {
    if (isCut) return near.destroy();
    const far = connectSocket(port, '127.0.0.1');
    for (const [socket, other] of [
      [near, far],
      [far, near],
    ]) {
      sockets.add(socket.setNoDelay());
      socket.on('error', () => {}).on('close', () => (sockets.delete(socket), other.destroy()));
      socket.pipe(other);
    }
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const reset = () => sockets.forEach((socket) => socket.destroy());
  onTestFinished(() => (server.close(), reset()));
  return { port: server.address().port, reset, cut: () => ((isCut = true), reset()), mend: () => void (isCut = false) };
}

/** Every payload of a run's history, as text. */
export async function payloadsOf(workflow) {
  const { events } = await workflow.fetchHistory();
  return events.flatMap((event) => {
    const { input, result, details } = event[event.attributes];
    const payloads = [input, result, details?.result].flatMap((holder) => holder?.payloads ?? []);
    return payloads.map(({ data }) => Buffer.from(data).toString());
  });
}
