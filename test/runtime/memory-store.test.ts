import { randomUUID } from 'node:crypto';
import { startWorker } from 'longhaul';
import { connect } from 'longhaul/client';
import { expect, onTestFinished, test } from 'vitest';
import { runtime, scriptedConfig } from '../support/harness.js';

test('a worker and its clients share a store in memory, which no client closes', async () => {
  const options = { ...runtime, store: ':memory:', taskQueue: randomUUID() };
  const worker = await startWorker({ agents: { helper: scriptedConfig(['One', 'Two']) } }, options);
  onTestFinished(() => worker.stop());
  const id = randomUUID();
  for (const expected of ['One', 'Two']) {
    const client = connect(options);
    expect((await client.session(id, { agent: 'helper' }).send('Hi').final).response).toBe(expected);
    expect(await client.list()).toHaveLength(1);
    await client.close();
  }
  expect(await connect({ ...options, taskQueue: randomUUID() }).list()).toEqual([]);
});
