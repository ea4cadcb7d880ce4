// Starts each side in a process of its own. `run(task)` runs a turn there; `tokens(id)` reads its text in this process.
import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { WorkflowStreamClient } from '@temporalio/workflow-streams/client';
import { connect } from '../dist/client/index.js';
import { startProxy } from './proxy.mjs';
import { address, home, newDatabase, startProcess, temporalIn } from './rig.mjs';

export const OURS = ['inline', 'named'];
export const PLUGINS = ['ai-sdk', 'openai-agents'];
export const POSTGRES_PEERS = ['dbos', 'langgraph'];

const newFile = () => join(home, `${randomUUID()}.db`);

/** Another process with the same `settings` serves the same sessions. */
export async function startLonghaul(kind, { taskQueue = randomUUID(), store = newFile() } = {}) {
  const settings = { address, namespace: kind, home, taskQueue, store };
  const side = await startProcess('longhaul', kind, settings);
  const client = connect(settings);
  async function* tokens(id, signal) {
    for await (const event of client.session(id).events({ signal })) if (event.type === 'text:delta') yield event.delta;
  }
  return { ...side, namespace: kind, temporal: temporalIn(kind), settings, client, tokens };
}

async function startPlugin(kind, taskQueue = kind) {
  const temporal = temporalIn(kind);
  async function* tokens(id) {
    const handle = temporal.workflow.getHandle(id);
    while (!(await handle.describe().catch(() => {})));
    const items = WorkflowStreamClient.create(temporal, id).subscribe('events', 0, { resultType: true });
    for await (const { data } of items) {
      const event = data instanceof Uint8Array ? JSON.parse(new TextDecoder().decode(data)) : data;
      if (['text-delta', 'output_text_delta'].includes(event.type)) yield event.delta;
    }
  }
  const side = await startProcess('plugin', kind, { namespace: kind, taskQueue });
  return { ...side, isPlugin: true, namespace: kind, temporal, tokens };
}

/** With no worker and no store, these hear their own streams. */
async function startBareStreams(kind) {
  const side = await startProcess('bare-streams', kind);
  const audience = { join: (task) => side.call('join', task), p99: (ms) => side.call('p99', ms), async leave() {} };
  return { ...side, audience };
}

const STARTERS = {
  'ai-sdk': () => startPlugin('ai-sdk'),
  'openai-agents': () => startPlugin('openai-agents'),
  tuned: () => startPlugin('openai-agents', 'tuned'),
  dbos: async (store) => startProcess('dbos', 'dbos', { store: store ?? (await newDatabase()) }),
  langgraph: async (store) => startProcess('langgraph', 'langgraph', { store: store ?? (await newDatabase()) }),
  inline: (store) => startLonghaul('inline', { store }),
  named: (store) => startLonghaul('named', { store }),
  bare: () => startProcess('bare', 'bare', { store: newFile() }),
  'bare-http': () => startBareStreams('http'),
  'bare-openai': () => startBareStreams('openai'),
};

export const SIDE_NAMES = Object.keys(STARTERS);

/** `store` is `default` for the side's own choice, `postgres`, or `proxied` for Postgres behind the side's `proxy`. */
export async function startSide(name, store = 'default') {
  if (store === 'default') return STARTERS[name]();
  const database = await newDatabase();
  const proxy = store === 'proxied' ? await startProxy(database) : undefined;
  return { ...(await STARTERS[name](proxy?.url ?? database)), database, proxy };
}
