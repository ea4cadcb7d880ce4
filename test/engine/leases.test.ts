import { randomUUID } from 'node:crypto';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { connect } from 'longhaul/client';
import { startModelServer } from 'longhaul/testing';
import { describe, expect, onTestFinished, test } from 'vitest';
import {
  call,
  errorOf,
  gate,
  logOf,
  resultsOf,
  runtime,
  scratch,
  startProgram,
  temporal,
  until,
} from '../support/harness.js';
import { query } from '../support/postgres-server.mjs';
import { freshDatabase, noPostgres } from '../support/postgres.js';
import { link } from './fixtures.js';

/** Its tool notes its process's id, and returns once a file exists. With BLOCK it holds the main thread meanwhile. */
const WORKER = `
  import { appendFileSync, existsSync } from 'node:fs';
  import { setTimeout as sleep } from 'node:timers/promises';
  import { anthropic, startWorker, tool } from 'longhaul';
  import { z } from 'zod';
  const { MODEL, FOLDER, BLOCK, CLOCK_AHEAD_MS = 0 } = process.env;
  const now = Date.now;
  Date.now = () => now() + Number(CLOCK_AHEAD_MS);
  const pay = tool({ name: 'pay', description: 'Pays.', schema: z.object({}), async execute() {
    appendFileSync(FOLDER + '/runs', process.pid + '\\n');
    while (!existsSync(FOLDER + '/done'))
      if (BLOCK) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20);
      else await sleep(20);
    return 'paid';
  } });
  await startWorker({ agents: { a: { provider: anthropic({ baseURL: MODEL, apiKey: 'k' }), model: 'm', tools: [pay] } } });
  console.log('ready');
`;

async function rig(store = join(scratch(), 'store.db')) {
  const [folder, streaming, taskQueue] = [scratch(), gate(), `test-${randomUUID()}`];
  const model = await startModelServer(({ messages }) => {
    if (messages[0].content === 'stream') return { text: 'one two', wait: streaming.opened };
    return messages.length === 1 ? call('pay') : 'done';
  });
  const client = connect({ ...runtime, taskQueue, store });
  onTestFinished(() => client.close().then(() => model.close()));
  const runs = () =>
    existsSync(join(folder, 'runs')) ? readFileSync(join(folder, 'runs'), 'utf8').trim().split('\n') : [];
  async function startWorker(env = {}) {
    const worker = startProgram(WORKER, {
      MODEL: model.url,
      FOLDER: folder,
      LONGHAUL_TASK_QUEUE: taskQueue,
      LONGHAUL_STORE: store,
      ...env,
    });
    await worker.printed('ready');
    return worker;
  }
  async function begin(message) {
    const session = client.session(randomUUID(), { agent: 'a' });
    const { id } = await session.submit({ message });
    const workflow = temporal.workflow.getHandle(session.sessionId);
    const type = message === 'stream' ? 'modelStep' : 'callTool';
    const activity = async () =>
      (await workflow.describe()).raw.pendingActivities.find(({ activityType }) => activityType.name === type);
    await until(async () => (await activity())?.lastStartedTime);
    await until(async () =>
      (await logOf(session)).some((event) => event.type === (message === 'stream' ? 'text:delta' : 'action:running')),
    );
    const result = async () => {
      const { response } = await session.result(id);
      const [called] = resultsOf((await session.snapshot()).messages);
      return called?.isError ? errorOf(called).type : (called?.content ?? response);
    };
    return { result, activity };
  }
  const finish = () => (writeFileSync(join(folder, 'done'), ''), streaming.open());
  const streams = () => model.requests.filter(({ messages }) => messages[0].content === 'stream').length;
  /** Resolves once a worker has been asked this many more times whether it is alive. */
  async function inquiries(count) {
    const done = `WorkflowType = "storeCheck" AND TaskQueue = "${taskQueue}.inline" AND ExecutionStatus = "Completed"`;
    await expect
      .poll(async () => (await temporal.workflow.count(done)).count, { interval: 200 })
      .toBeGreaterThanOrEqual(count);
  }
  return { startWorker, begin, finish, runs, streams, inquiries };
}

test(
  'the work of a killed worker moves at once, even if its clock was ten minutes ahead',
  { tags: ['slow'] },
  async () => {
    const { startWorker, begin, finish, runs, streams } = await rig();
    const doomed = await startWorker({ CLOCK_AHEAD_MS: '600000' });
    const [paying, streaming] = [await begin('pay'), await begin('stream')];
    await startWorker();
    await doomed.kill();
    await until(async () => (await streaming.activity()).attempt > 1);
    expect((await streaming.activity()).lastFailure.message).toBe('The worker was lost.');
    expect(await paying.result()).toBe('outcome_unknown');
    finish();
    expect([await streaming.result(), runs().length, streams()]).toEqual(['one two', 1, 2]);
  },
);

test('a tool that blocks the main thread is not taken for lost', { tags: ['slow'] }, async () => {
  const { startWorker, begin, finish, runs, inquiries } = await rig();
  await startWorker({ BLOCK: '1' });
  const paying = await begin('pay');
  await startWorker();
  await inquiries(2);
  finish();
  expect([await paying.result(), runs().length]).toEqual(['paid', 1]);
});

describe.skipIf(noPostgres)('a worker that is alive keeps its stream and its call', () => {
  async function behindLinks() {
    const url = new URL(await freshDatabase());
    const parts = await rig(url.href);
    const [toStore, toTemporal] = [await link(url.port), await link(runtime.address.split(':')[1])];
    const env = {
      LONGHAUL_STORE: Object.assign(new URL(url), { port: toStore.port }).href,
      TEMPORAL_ADDRESS: `127.0.0.1:${toTemporal.port}`,
    };
    await parts.startWorker(env);
    const [paying, streaming] = [await parts.begin('pay'), await parts.begin('stream')];
    async function expectKept() {
      expect([await paying.result(), await streaming.result()]).toEqual(['paid', 'one two']);
      expect([parts.runs().length, parts.streams()]).toEqual([1, 1]);
    }
    return { ...parts, url, env, toStore, toTemporal, paying, streaming, expectKept };
  }

  test('while it alone is cut off from the store, and both end meanwhile', { tags: ['slow'] }, async () => {
    const { startWorker, toStore, finish, inquiries, expectKept } = await behindLinks();
    await startWorker();
    toStore.cut();
    finish();
    await inquiries(2);
    toStore.mend();
    await expectKept();
  });

  test('while it is cut off from Temporal, which gives both to another worker', { tags: ['slow'] }, async () => {
    const { startWorker, toTemporal, finish, paying, streaming, expectKept } = await behindLinks();
    await startWorker();
    toTemporal.cut();
    for (const { activity } of [paying, streaming])
      await expect.poll(async () => (await activity()).attempt, { timeout: 30_000, interval: 200 }).toBeGreaterThan(1);
    finish();
    await expectKept();
  });

  test('while all workers lose both, and Temporal comes back first', { tags: ['slow'] }, async () => {
    const { startWorker, env, toStore, toTemporal, finish, expectKept } = await behindLinks();
    const other = await startWorker(env);
    toTemporal.cut();
    toStore.cut();
    finish();
    // An outage is a length of time, here longer than any lease.
    await new Promise((resolve) => setTimeout(resolve, 6000));
    toTemporal.mend();
    await new Promise((resolve) => setTimeout(resolve, 6000));
    toStore.mend();
    await expectKept();
    expect(other.child.exitCode).toBeNull();
  });

  test('when its connections to the store are reset in the middle of a write', { tags: ['slow'] }, async () => {
    const { url, toStore, finish, expectKept } = await behindLinks();
    const blocked = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    const holding = query(url.href, 'BEGIN; LOCK TABLE longhaul.sessions; SELECT pg_sleep(60)').catch(() => {});
    await until(
      async () => (await query(url.href, "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'")).length,
    );
    finish();
    await until(async () => (await query(url.href, blocked)).length >= 2);
    toStore.reset();
    await query(
      url.href,
      "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'",
    );
    await holding;
    await expectKept();
  });
});
