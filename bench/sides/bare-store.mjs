// The least that a durable step must write: rows appended to SQLite, and a sync of its log when asked.
import { open } from 'node:fs/promises';
import Sqlite from '../../node_modules/libsql/index.js';
import { store } from './serve.mjs';

const database = new Sqlite(store);
database.exec('PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; CREATE TABLE log (session TEXT, entry TEXT)');
const insert = database.prepare('INSERT INTO log VALUES (?, ?)');
const log = await open(`${store}-wal`, 'r+');

export const write = (session, entry) => insert.run(session, entry);

let running = Promise.resolve();
let waiting;

/** A sync that is under way may have missed the caller's write, so callers share the one after it. */
export function sync() {
  waiting ??= running.then(() => {
    waiting = undefined;
    return (running = log.datasync());
  });
  return waiting;
}
