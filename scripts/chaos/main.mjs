// Usage: npm run chaos -- [--faults 200] [--sessions 50] [--seed 1]
// The seed fixes the order and spacing of the faults. What each one hits depends on timing.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { Client, Connection } from '@temporalio/client';
import fc from 'fast-check';
import { connect } from 'longhaul/client';
import { startModelServer } from 'longhaul/testing';
import { openStore } from '../../dist/stores/store.js';
import { startPostgres } from '../../test/support/postgres-server.mjs';
import { startTemporal } from '../../test/support/temporal-server.mjs';
import { answerTo, audit, orderOf } from './audit.mjs';
import { Runners } from './runners.mjs';

const WORKERS = 3;
const RUNNERS = 4;
const PAUSE_MS = 8000;
const SETTLE_MS = 180_000;

const option = (value) => ({ type: 'string', default: value });
const { values } = parseArgs({ options: { faults: option('200'), sessions: option('50'), seed: option('1') } });
const path = (relative) => fileURLToPath(new URL(relative, import.meta.url));
const home = mkdtempSync(join(tmpdir(), 'longhaul-chaos-'));
const ledger = join(home, 'ledger');
const runnerLog = join(home, 'runner-log');
for (const file of [ledger, runnerLog]) writeFileSync(file, '');

const modelFaults = [];
const injected = {};
const count = (fault) => (injected[fault] = (injected[fault] ?? 0) + 1);

function reply({ messages }) {
  const order = orderOf(messages);
  const call = (name, input = { order }) => ({ name, input });
  const extra = { 1: [call('refund')], 2: [call('deputy', { task: `${order}-delegated` })] }[order.at(-1)] ?? [];
  const good =
    messages.at(-1).role === 'user'
      ? { text: 'Working on it.', toolCalls: [call('charge'), call('lookup'), ...extra], delayMs: 20 }
      : { text: answerTo(order), delayMs: 40 };
  const fault = modelFaults.shift();
  if (fault) count(fault.name);
  return { ...good, ...fault?.effect };
}

const [postgres, temporal, model] = await Promise.all([
  startPostgres(),
  startTemporal(home, { rollOverAfterEvents: 120 }),
  startModelServer(reply, { record: false }),
]);
Object.assign(process.env, {
  TEMPORAL_ADDRESS: temporal.address,
  TEMPORAL_NAMESPACE: 'default',
  LONGHAUL_HOME: home,
  LONGHAUL_STORE: postgres.url,
  CHAOS_LEDGER: ledger,
  CHAOS_RUNNER_LOG: runnerLog,
  CHAOS_MODEL: model.url,
});

const client = connect();
const runners = new Runners(
  client,
  new Client({ connection: Connection.lazy({ address: temporal.address }) }),
  RUNNERS,
);

const workers = [];
const crashes = [];
let over = false;
process.on('exit', () => workers.forEach((worker) => worker.kill('SIGKILL')));
process.on('SIGTERM', () => process.exit(143));

/** Starts a worker again whenever it ends, as a supervisor would. */
function supervise(slot) {
  const args = [path('../../dist/cli/main.js'), 'worker', '--config', path('agents.mjs')];
  const worker = (workers[slot] = spawn(process.execPath, args, { stdio: ['ignore', 'pipe', 'pipe'] }));
  let said = '';
  worker.stderr.on('data', (text) => (said = (said + text).slice(-2000)));
  createInterface(worker.stdout).on('line', (line) => {
    const [, sessionId] = /^Killed by (.+)/.exec(line) ?? [];
    if (sessionId) void runners.onWorkerKilledBy(sessionId);
  });
  worker.once('close', (_code, signal) => {
    // One that starts during an outage may give up. One that was running may not.
    if (signal !== 'SIGKILL' && 'healthy' in worker) crashes.push(said);
    if (!over) void supervise(slot);
  });
  return once(worker.stdout, 'data').then(() => (worker.healthy = true));
}

async function healthyWorkers() {
  const deadline = Date.now() + SETTLE_MS;
  let healthy;
  while ((healthy = workers.filter((worker) => worker.healthy)).length < 2) {
    if (Date.now() > deadline) throw new Error('The workers do not start');
    await sleep(100);
  }
  return healthy;
}

async function pickWorker(pick) {
  const healthy = await healthyWorkers();
  return Object.assign(healthy[pick % healthy.length], { healthy: false });
}

const processFault = (weight, name, inject) => ({
  weight,
  arbitrary: fc.constant((pick) => inject(pick).then(() => count(name))),
});
const modelFault = (name, effect) => ({ weight: 5, arbitrary: fc.constant(() => modelFaults.push({ name, effect })) });
const localFault = (signal) => ({
  weight: 2,
  arbitrary: fc.constant(async () => {
    await healthyWorkers();
    const wasSent = await Promise.race([runners.killThen(signal), sleep(SETTLE_MS)]);
    if (wasSent) count(`worker killed in a quick step, then ${signal}`);
  }),
});
const faults = fc.oneof(
  ...['stop', 'steer', 'cancel'].map(localFault),
  processFault(5, 'worker killed', async (pick) => (await pickWorker(pick)).kill('SIGKILL')),
  processFault(3, 'worker paused', async (pick) => {
    const worker = await pickWorker(pick);
    worker.kill('SIGSTOP');
    setTimeout(() => (worker.healthy = worker.kill('SIGCONT')), pick % PAUSE_MS);
  }),
  processFault(1, 'Temporal killed', () => temporal.kill().then(temporal.start)),
  processFault(1, 'Postgres crashed', () => postgres.crash().then(postgres.start)),
  modelFault('model failed', { error: { status: 529, message: 'Overloaded' } }),
  modelFault('stream stalled', { stall: true }),
  modelFault('stream cut', { cut: true }),
);
const plan = fc.sample(fc.noBias(fc.tuple(faults, fc.nat(), fc.integer({ min: 100, max: 900 }))), {
  seed: Number(values.seed),
  numRuns: Number(values.faults),
});

let injecting = true;
let callerErrors = 0;

/** A caller that was told of an error sends again under the same id. */
async function send(session, message, id) {
  for (; ; await sleep(500)) {
    try {
      return await session.send(message, { id }).final;
    } catch (error) {
      if (error.name === 'AbortError') return { error };
      callerErrors++;
    }
  }
}

async function converse({ session, answers }) {
  for (let turn = 0; injecting || modelFaults.length; turn++) {
    const order = `${session.sessionId}-${turn}`;
    answers.set(order, {});
    answers.set(order, await send(session, order, order));
  }
}

async function approveAll(client) {
  for (; !over; await sleep(500)) {
    const waiting = await client.list({ state: 'waiting' }).catch(() => []);
    const decide = async ({ sessionId }) => {
      const session = client.session(sessionId);
      for (const approval of (await session.status()).pendingApprovals)
        await session.approve(approval.id, { approved: true });
    };
    await Promise.allSettled(waiting.map(decide));
  }
}

await Promise.all(Array.from({ length: WORKERS }, (_, slot) => supervise(slot)));
const began = performance.now();
const sessions = Array.from({ length: Number(values.sessions) }, (_, index) => ({
  session: client.session(`s${index}`, { agent: 'clerk' }),
  answers: new Map(),
}));
const conversations = sessions.map((each) => converse(each).then(() => (each.finished = true)));
conversations.push(...runners.converse(() => injecting, send));
void approveAll(client);
for (const [inject, pick, gapMs] of plan) await sleep(gapMs).then(() => inject(pick));
injecting = false;
await Promise.race([Promise.all(conversations), sleep(SETTLE_MS)]);

const entries = readFileSync(ledger, 'utf8').split('\n').filter(Boolean);
const store = await openStore(postgres.url);
const found = await audit(
  store,
  sessions,
  entries.map((line) => JSON.parse(line)),
);
const foundInRunners = await runners.audit(store, runnerLog);
const stuck = sessions.filter(({ finished }) => !finished).map(({ session }) => session.sessionId);
const problems = {
  lostMessages: [...found.lost, ...foundInRunners.wrongRecords],
  repeatedSideEffects: [...found.repeated, ...foundInRunners.repeatedEffects],
  untoldSideEffects: [...found.untold, ...foundInRunners.untoldEffects],
  stuckSessions: [...stuck, ...runners.stuck],
  invalidRequests: model.rejections,
  crashedWorkers: crashes,
};
console.log({
  seconds: Math.round((performance.now() - began) / 1000),
  faults: Object.values(injected).reduce((sum, each) => sum + each, 0),
  injected,
  killsInLocalRuns: runners.lostTasks,
  sends: sessions.reduce((sum, { answers }) => sum + answers.size, 0),
  callerErrors,
  toolRuns: entries.length,
  callsInDoubt: found.inDoubt.length,
  ...Object.fromEntries(Object.entries(problems).map(([kind, list]) => [kind, list.length])),
});
for (const [kind, list] of Object.entries(problems)) if (list.length) console.error(kind, list.slice(0, 10));

over = true;
for (const worker of workers) worker.kill('SIGKILL');
await Promise.all([postgres.destroy(), temporal.kill()]);
rmSync(home, { recursive: true, force: true, maxRetries: 5 });
process.exit(Object.values(problems).some((list) => list.length) ? 1 : 0);
