import fs from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import { expect, onTestFinished, test, vi } from 'vitest';
import { call, gate, logOf, resultsOf, scripted, simpleTool, store } from '../support/harness.js';

/** Calls `before` ahead of each sync of the SQLite store. */
async function beforeEachSync(before) {
  await store();
  const sync = fs.fdatasync;
  const spy = vi.spyOn(fs, 'fdatasync').mockImplementation(async (file, done) => {
    await Promise.resolve(before()).then(() => sync(file, done), done);
  });
  syncBuiltinESMExports();
  onTestFinished(() => (spy.mockRestore(), syncBuiltinESMExports()));
  return spy;
}

const hasClaimed = async (agent) => (await logOf(agent)).some(({ type }) => type === 'action:running');

test('a tool with side effects runs only when its claim is on the disk', async () => {
  const [disk, order] = [gate(), []];
  const { agent, seen } = scripted([call('email'), 'done'], { tools: [simpleTool('email', () => order.push('ran'))] });
  await beforeEachSync(async () => (await hasClaimed(agent)) && disk.pass().then(() => order.push('synced')));
  const { final } = agent.send('go');
  await Promise.all([disk.reached, seen('action:running')]);
  await agent.status();
  disk.open();
  expect((await final).response).toBe('done');
  expect(order.slice(0, 2)).toEqual(['synced', 'ran']);
});

test('a tool whose claim could not be synced is run later, and not reported as in doubt', async () => {
  const failures = [new Error('EIO')];
  const { agent } = scripted([call('email'), 'done'], { tools: [simpleTool('email', () => 'sent')] });
  await beforeEachSync(async () => (await hasClaimed(agent)) && failures.length && Promise.reject(failures.pop()));
  await agent.send('go').final;
  expect([failures, resultsOf(agent.messages).map(({ content }) => content)]).toEqual([[], ['sent']]);
});

test('a reply streams while the disk works, and the workflow counts the turn as saved only once it is synced', async () => {
  const disk = gate();
  const { agent, seen, workflow } = scripted(['hello']);
  await beforeEachSync(async () => (await (await store()).session(agent.sessionId))?.length && disk.pass());
  const { final } = agent.send('go');
  await Promise.all([disk.reached, seen('text:delta')]);
  const pending = async () =>
    (await workflow.describe()).raw.pendingActivities.map(({ activityType }) => activityType.name);
  await expect.poll(pending).toEqual(['saveSession']);
  disk.open();
  expect((await final).response).toBe('hello');
  await expect.poll(pending).toEqual([]);
});

test('writes that wait for the disk share one sync, which begins after them', async () => {
  const [disk, opened] = [gate(), await store()];
  const syncs = await beforeEachSync(disk.pass);
  const first = opened.putBlob('synced', 'first', 'data');
  await disk.reached;
  const later = ['a', 'b', 'c'].map((hash) => opened.putBlob('synced', hash, 'data'));
  expect(await opened.getBlob('synced', 'c')).toBe('data');
  disk.open();
  await Promise.all([first, ...later]);
  expect(syncs).toHaveBeenCalledTimes(2);
});
