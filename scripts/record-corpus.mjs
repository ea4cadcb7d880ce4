// Usage: npm run corpus -- NAME
// Records sessions into test/corpus/NAME: their histories, their store, and what that store holds.
import assert from 'node:assert/strict';
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import os from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { gzipSync } from 'node:zlib';
import { Client, Connection } from '@temporalio/client';
import { historyToJSON } from '@temporalio/common/lib/proto-utils';
import Sqlite from 'libsql';
import { Agent, startWorker } from 'longhaul';
import { connect } from 'longhaul/client';
import { openStore } from '../dist/stores/store.js';
import { agents, contentsOf } from '../test/corpus/agents.mjs';
import { startTemporal } from '../test/support/temporal-server.mjs';

assert.ok(process.argv[2], 'Name the recording.');
const folder = join('test/corpus', process.argv[2]);
// Fails if it is there: a released recording is never made again.
mkdirSync(folder);
os.hostname = () => 'recorder';
syncBuiltinESMExports();

const home = mkdtempSync(join(os.tmpdir(), 'longhaul-corpus-'));
const server = await startTemporal(home, { rollOverAfterEvents: 90 });
// The name that the replay test's worker gets.
const taskQueue = 'corpus-0';
const runtime = { home, address: server.address, taskQueue, store: join(home, 'store.db') };
await startWorker({ agents }, runtime);
const client = connect(runtime);
const temporal = new Client({ connection: Connection.lazy({ address: server.address }) });
const raw = (session) => temporal.workflow.getHandle(session.sessionId);
const settle = (handle) => handle.final.catch(() => {});

async function reach(session, state) {
  for (let status; ; await sleep(30)) if ((status = await session.status()).state === state) return status;
}
async function decide(session, message, decision) {
  const { final } = session.send(message);
  await session.approve((await reach(session, 'waiting')).pendingApprovals[0].id, decision);
  await final;
}
async function interrupt(session, message, event, action) {
  const handle = session.send(message);
  await new Promise((resolve) => session.on(({ type }) => type === event && resolve()));
  await action();
  await settle(handle);
}
const say = (message, options) => (session) => settle(session.send(message, options));

const SCENARIOS = {
  ...Object.fromEntries(
    'plain parallel local slow pinned flaky fatal overloaded rejected refused overflow truncated paused long large expiring nap'
      .split(' ')
      .map((message) => [message, say(message)]),
  ),
  async retried(session) {
    await session.send('unpaid').final;
    await session.retry().final;
  },
  sequential: say('parallel', { parallelToolCalls: false }),
  timeout: say('stall', { timeout: 300 }),
  approved: (session) => decide(session, 'gated', { approved: true, input: { edited: true } }),
  denied: (session) => decide(session, 'gated', { approved: false }),
  child: (session) => decide(session, 'child', { approved: true }),
  'stopped-wait': (session) => interrupt(session, 'gated', 'approval:requested', () => session.stop()),
  'stopped-retry': (session) => interrupt(session, 'down', 'step:reset', () => session.stop()),
  'cancelled-stream': (session) => interrupt(session, 'stall', 'text:delta', () => session.cancel()),
  'cancelled-tool': (session) => interrupt(session, 'slow', 'action:running', () => session.cancel()),
  'cancelled-child': (session) => interrupt(session, 'child', 'approval:requested', () => session.cancel()),
  'cancelled-workflow': (session) => interrupt(session, 'stall', 'text:delta', () => raw(session).cancel()),
  steered: (session) => interrupt(session, 'sleep', 'action:running', () => session.steer('plain')),
  cleared: (session) =>
    interrupt(session, 'gated', 'approval:requested', async () => {
      await session.submit({ message: 'plain' });
      await session.clear();
      await session.cancel();
    }),
  async revived(session) {
    await session.send('parallel', { id: 'first' }).final;
    await session.compact();
    await session.snapshot();
    await session.close();
    await raw(session).result();
    await raw(session).describe();
    await temporal.workflow.signalWithStart('agentSession', {
      workflowId: session.sessionId,
      taskQueue,
      args: [{}],
      signal: 'send',
      signalArgs: [{ message: 'parallel', id: 'first', replyTo: { workflowId: 'plain', signal: 'unknown' } }],
    });
    await session.send('plain').final;
    await (await session.fork({ sessionId: 'forked' })).send('plain').final;
  },
  once: ({ sessionId: workflowId }) =>
    temporal.workflow.execute('agentSession', {
      workflowId,
      taskQueue,
      args: [{ agent: 'a', message: 'plain', closeWhenIdle: true }],
    }),
  inline: ({ sessionId }) => new Agent({ ...agents.a, sessionId, runtime }).send('parallel').final,
  waiting: (session) => session.submit({ message: 'child' }).then(() => reach(session, 'waiting')),
};
for (const [name, play] of Object.entries(SCENARIOS)) {
  console.log(name);
  await play(client.session(name, { agent: 'a' }));
}

// The list of runs lags behind them.
await sleep(2000);
const runs = [];
for await (const { workflowId, runId } of temporal.workflow.list()) {
  const history = await temporal.workflow.getHandle(workflowId, runId).fetchHistory();
  runs.push({ workflowId, history: JSON.parse(historyToJSON(history)) });
}
const save = (name, bytes) => writeFileSync(join(folder, `${name}.gz`), gzipSync(bytes, { level: 9 }));
save(
  'histories.json',
  JSON.stringify(runs, (key, value) => (key === 'stackTrace' ? undefined : value)),
);
new Sqlite(runtime.store).exec(`VACUUM INTO '${join(home, 'copy.db')}'`);
save('store.db', readFileSync(join(home, 'copy.db')));
save('contents.json', JSON.stringify(await contentsOf(await openStore(join(home, 'copy.db')))));
await server.kill();
rmSync(home, { recursive: true, force: true });
process.exit();
