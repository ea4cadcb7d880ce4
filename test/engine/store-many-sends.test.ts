import { randomUUID } from 'node:crypto';
import { startWorker } from 'longhaul';
import { connect } from 'longhaul/client';
import { scriptedProvider } from 'longhaul/testing';
import { expect, onTestFinished, test } from 'vitest';
import { gate, runtime, scratch } from '../support/harness.js';
import { freshDatabase, noPostgres } from '../support/postgres.js';
import { countingProxy } from './store-fixtures.js';

const SENDS = 80;

test.skipIf(noPostgres)('waiting for many sends costs a bounded number of round trips for each', async () => {
  const options = { ...runtime, home: scratch(), taskQueue: `test-${randomUUID()}`, store: await freshDatabase() };
  const allSent = gate();
  const provider = scriptedProvider(() => ({ text: 'done', wait: allSent.opened }));
  const worker = await startWorker({ agents: { a: { provider, model: 'scripted' } } }, options);
  const proxy = await countingProxy(options.store);
  const client = connect({ ...options, store: proxy.url });
  onTestFinished(async () => {
    await client.close();
    await worker.stop();
  });
  const session = client.session(randomUUID(), { agent: 'a' });
  const finals = Array.from({ length: SENDS }, (_, index) => session.send(`${index}`).final);
  await expect.poll(async () => (await session.status()).queued).toBe(SENDS - 1);

  const { trips } = await proxy.count(async () => {
    allSent.open();
    expect((await Promise.all(finals)).map(({ response }) => response)).toEqual(Array(SENDS).fill('done'));
  });
  expect(trips).toBeLessThan(15 * SENDS);
});
