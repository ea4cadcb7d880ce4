// What all sides share: one Temporal server, one Postgres, one model, and the means to start a side's process.
import { fork } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { EventEmitter, on, once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { Client, Connection } from '@temporalio/client';
import { createDatabase, startPostgres } from '../test/support/postgres-server.mjs';
import { startModel } from './model.mjs';
import { startTemporal } from './temporal.mjs';

/** Actions are counted by namespace, so each side whose actions are counted has its own. */
const NAMESPACES = ['default', 'ai-sdk', 'openai-agents', 'inline', 'named'];

export const home = mkdtempSync(join(tmpdir(), 'longhaul-bench-'));
export const model = new EventEmitter().setMaxListeners(0);
export const baseURL = await startModel((name, detail) => model.emit(name, detail));
export const { address, pid: serverPid, actions } = await startTemporal(home, NAMESPACES);
const connection = await Connection.connect({ address });
export const temporalIn = (namespace) => new Client({ connection, namespace });
export const temporal = temporalIn('default');

const children = [];
const remove = (folder) => rmSync(folder, { recursive: true, force: true, maxRetries: 5 });
process.on('exit', () => {
  for (const child of children) child.kill('SIGKILL');
  remove(home);
});
// Without these, a signal would skip the exit handlers and leave the servers running.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));

let postgres;
async function startSyncedPostgres() {
  const server = await startPostgres({ settings: { fsync: 'on', synchronous_commit: 'on' } });
  process.on('exit', () => remove(dirname(server.data)));
  return server;
}
/** The URL of a new, empty database. Postgres starts when the first is asked for. */
export const newDatabase = async () => createDatabase((await (postgres ??= startSyncedPostgres())).url);

export async function next(emitter, name, matches) {
  for await (const [detail] of on(emitter, name)) if (matches(detail)) return detail;
}

export const newTask = (fields) => ({ id: randomUUID(), ...fields });

/** Starts a script of `sides/`. `call` runs one of the methods that the script serves. */
export async function startProcess(script, kind, { namespace = 'default', taskQueue = kind, store = '' } = {}) {
  const env = {
    ...process.env,
    BENCH_MODEL: baseURL,
    TEMPORAL_ADDRESS: address,
    TEMPORAL_NAMESPACE: namespace,
    LONGHAUL_HOME: home,
    LONGHAUL_TASK_QUEUE: taskQueue,
    LONGHAUL_STORE: store,
  };
  // What a side prints goes to standard error, and leaves standard output to the tables.
  const child = fork(new URL(`sides/${script}.mjs`, import.meta.url), [kind], { env, stdio: ['ignore', 2, 2, 'ipc'] });
  children.push(child);
  // The benchmark's own kills end a process with a signal and no code.
  const crashed = new Promise((_, reject) =>
    child.on('exit', (code) => code && reject(new Error(`${kind} exited with the code ${code}`))),
  );
  await Promise.race([once(child, 'message'), crashed]);

  const calls = new Map();
  child.on('message', ({ key, value, error }) => {
    const { resolve, reject } = calls.get(key);
    calls.delete(key);
    if (error) reject(new Error(`${kind}: ${error}`));
    else resolve(value);
  });
  function call(method, input) {
    const [key, answer] = [randomUUID(), Promise.withResolvers()];
    calls.set(key, answer);
    child.send({ key, method, input }, (error) => error && answer.reject(error));
    return Promise.race([answer.promise, crashed]);
  }
  return { pid: child.pid, kill: () => child.kill('SIGKILL'), call, run: (task) => call('run', task) };
}
