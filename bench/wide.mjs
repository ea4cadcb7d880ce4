// Times each feature through each interface, at a usual size and at ten times that.
import assert from 'node:assert/strict';
import { execFile, spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { connect } from '../dist/client/index.js';
import { Agent } from '../dist/index.js';
import { fillSession } from '../test/support/long-session.mjs';
import { freePort } from '../test/support/postgres-server.mjs';
import { atBothSizes, markdown } from './report.mjs';
import { address, home, temporal } from './rig.mjs';
import { wide } from './sides/wide-agents.mjs';

const path = (relative) => fileURLToPath(new URL(relative, import.meta.url));
const [main, port] = [path('../dist/cli/main.js'), await freePort()];
Object.assign(process.env, {
  TEMPORAL_ADDRESS: address,
  LONGHAUL_HOME: home,
  LONGHAUL_STORE: join(home, 'wide.db'),
  LONGHAUL_TOKEN: 'bench',
});
for (const args of [
  ['worker', '--config', path('sides/wide-agents.mjs')],
  ['serve', '--port', `${port}`],
]) {
  const child = spawn(process.execPath, [main, ...args], { stdio: ['ignore', 'pipe', 'inherit'] });
  process.on('exit', () => child.kill('SIGKILL'));
  await once(child.stdout, 'data');
}
const client = connect();

const cli = (...args) => promisify(execFile)(process.execPath, [main, ...args], { maxBuffer: 2 ** 28 });
async function http(route, body) {
  const request = {
    headers: { authorization: 'Bearer bench' },
    ...(body && { method: 'POST', body: JSON.stringify(body) }),
  };
  const response = await fetch(`http://127.0.0.1:${port}/v1/sessions${route}`, request);
  assert.ok(response.ok, `${route}: ${response.status}`);
  return response.text();
}
const succeeds = (result) => assert.ok(result.ok, result.error?.message);
const agents = new Map();
const inline = (sessionId) =>
  agents.get(sessionId) ?? agents.set(sessionId, new Agent({ ...wide, sessionId })).get(sessionId);
const remote = (id) => client.session(id, { agent: 'wide' });

const throughObject = (open) => ({
  open,
  send: (id, message) => open(id).send(message).final.then(succeeds),
  approve: (id, approval) => open(id).approve(approval, { approved: true }),
  snapshot: (id) => open(id).snapshot(),
  fork: (id) => open(id).fork(),
  compact: (id) => open(id).compact(),
  read: (id) => Array.fromAsync(open(id).events({ follow: false })),
  list: (limit) => client.list({ limit }),
});
const start = (workflowId, fields) => ({ workflowId, taskQueue: 'longhaul', args: [{ agent: 'wide', ...fields }] });
const INTERFACES = {
  Library: throughObject(inline),
  Client: throughObject(remote),
  CLI: {
    open: remote,
    send: (id, message) => cli('send', id, message, '--agent', 'wide'),
    approve: (id, approval) => cli('approve', id, approval),
    snapshot: (id) => cli('snapshot', id),
    fork: (id) => cli('fork', id),
    compact: (id) => cli('compact', id),
    read: (id) => cli('show', id),
    list: (limit) => cli('sessions', '--limit', `${limit}`),
  },
  HTTP: {
    open: remote,
    send: async (id, message) =>
      succeeds(JSON.parse(await http(`/${id}/messages`, { agent: 'wide', message, wait: true }))),
    approve: (id, approval) => http(`/${id}/approve`, { id: approval, approved: true }),
    snapshot: (id) => http(`/${id}/snapshot`),
    fork: (id) => http(`/${id}/fork`, {}),
    compact: (id) => http(`/${id}/compact`, {}),
    read: (id) => http(`/${id}/events?follow=false`),
    list: (limit) => http(`?limit=${limit}`),
  },
  // Forks, events and the list of sessions need the store.
  Temporal: {
    open: remote,
    send: (id, message) => temporal.workflow.execute('agentSession', start(id, { message, closeWhenIdle: true })),
    approve: (id, approval) => temporal.workflow.getHandle(id).signal('approve', { id: approval, approved: true }),
    async snapshot(id) {
      for (let from = 0, total = 1; from < total;) {
        const page = await temporal.workflow.getHandle(id).query('snapshot', { from });
        [from, total] = [from + page.messages.length, page.total];
      }
    },
    async compact(id) {
      const signal = { signal: 'compact', signalArgs: [{ id: 'compact' }] };
      const workflow = await temporal.workflow.signalWithStart('agentSession', { ...start(id), ...signal });
      let outcome;
      while (!(outcome = await workflow.query('outcome', 'compact'))) await sleep(10);
      succeeds(outcome);
    },
  },
};

const store = await client.backend.store();
for (let index = 0; index < 1000; index++) await fillSession(store, `listed-${index}`, 0);
for (const steps of [50, 500]) {
  for (const open of [inline, remote]) succeeds(await open(`${open.name}-${steps}`).send(`read ${steps}`).final);
}

const turn = (tool) => (via, count) => () => via.send(randomUUID(), `${tool} ${count}`);
const onSession = (action) => (via, steps) => via[action] && (() => via[action](`${via.open.name}-${steps}`));
// Each prepares, untimed, and returns what is timed, if the interface has the feature.
const FEATURES = [
  ['Turn with 1 and 10 sub-agents', 1, turn('helper')],
  ['Turn with 2 and 20 MCP calls', 2, turn('everything_echo')],
  [
    'Turn with 1 and 10 approvals',
    1,
    (via, count) => async () => {
      const session = via.open(randomUUID());
      const off = session.on(
        (event) => event.type === 'approval:requested' && void via.approve(session.sessionId, event.approval.id),
      );
      succeeds(await session.send(`gated ${count}`).final);
      off();
    },
  ],
  ['Snapshot, 50 and 500 steps', 50, onSession('snapshot')],
  ['Fork, 50 and 500 steps', 50, onSession('fork')],
  ['Late reader, 50 and 500 steps', 50, onSession('read')],
  [
    'Compaction, 50 and 500 steps',
    50,
    async (via, steps) => {
      const copy = await via.open(`${via.open.name}-${steps}`).fork();
      if (via.open === inline) agents.set(copy.sessionId, copy);
      return () => via.compact(copy.sessionId);
    },
  ],
  ['Listing 100 and 1,000 sessions', 100, (via, limit) => via.list && (() => via.list(limit))],
];

const lines = [];
for (const [name, usual, prepare] of FEATURES) {
  const cells = [name];
  for (const via of Object.values(INTERFACES)) cells.push(await atBothSizes(usual, (size) => prepare(via, size)));
  lines.push(cells);
}
console.log(markdown(['ms', ...Object.keys(INTERFACES)], lines));
process.exit();
