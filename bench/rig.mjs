// One server, one model, and a worker process for each side.
import { fork } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { EventEmitter, on } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Client, Connection } from '@temporalio/client';
import { WorkflowStreamClient } from '@temporalio/workflow-streams/client';
import { connect } from '../dist/client/index.js';
import { startTemporal } from '../test/support/temporal-server.mjs';
import { startModel } from './model.mjs';

export const home = mkdtempSync(join(tmpdir(), 'longhaul-bench-'));
export const model = new EventEmitter();
export const baseURL = await startModel((name, detail) => model.emit(name, detail));
const server = await startTemporal(home);
export const { address, pid: serverPid } = server;
export const temporal = new Client({ connection: await Connection.connect({ address }) });
const children = [];
process.on('exit', () => {
  for (const child of children) child.kill('SIGKILL');
  rmSync(home, { recursive: true, force: true, maxRetries: 5 });
});

export async function next(emitter, name, matches) {
  for await (const [detail] of on(emitter, name)) if (matches(detail)) return detail;
}

export const newTask = (fields) => ({ id: randomUUID(), ...fields });

async function startProcess(script, kind, { taskQueue, store = '' }) {
  const env = { ...process.env, TEMPORAL_ADDRESS: address, BENCH_MODEL: baseURL, LONGHAUL_HOME: home };
  const child = fork(new URL(`sides/${script}.mjs`, import.meta.url), [kind], {
    env: { ...env, LONGHAUL_TASK_QUEUE: taskQueue, LONGHAUL_STORE: store },
  }).setMaxListeners(0);
  children.push(child);
  child.on('exit', (code) => code && process.exit(code));
  await next(child, 'message', ({ key }) => key === 'ready');
  return {
    pid: child.pid,
    kill: () => child.kill('SIGKILL'),
    async run(task) {
      child.send({ key: task.id, task });
      const { error } = await next(child, 'message', ({ key }) => key === task.id);
      if (error) throw new Error(`${kind}: ${error}`);
    },
  };
}

/** `tokens(id)` reads a run's text in this process, which is not the worker's. */
export async function startLonghaul(kind, { taskQueue = randomUUID(), store = join(home, `${taskQueue}.db`) } = {}) {
  const settings = { address, home, taskQueue, store };
  const side = await startProcess('longhaul', kind, settings);
  const client = connect(settings);
  async function* tokens(id) {
    for await (const event of client.session(id).events()) if (event.type === 'text:delta') yield event.delta;
  }
  return { ...side, settings, client, tokens };
}

export async function startPeer(kind, taskQueue = kind) {
  async function* tokens(id) {
    const handle = temporal.workflow.getHandle(id);
    while (!(await handle.describe().catch(() => {})));
    for await (const { data } of WorkflowStreamClient.create(temporal, id).subscribe('events', 0, {
      resultType: true,
    })) {
      const event = data instanceof Uint8Array ? JSON.parse(new TextDecoder().decode(data)) : data;
      if (['text-delta', 'output_text_delta'].includes(event.type)) yield event.delta;
    }
  }
  return { ...(await startProcess('peer', kind, { taskQueue })), tokens };
}

export const startBare = () => startProcess('bare', 'bare', { taskQueue: 'bare' });
