import { randomUUID } from 'node:crypto';
import { resolve } from 'node:path';
import { describe, expect, test } from 'vitest';
import { modelServer } from '../providers/helpers.js';
import {
  call,
  deployment,
  logOf,
  pendingOf,
  scratch,
  scriptedConfig,
  simpleTool,
  startNode,
  temporal,
  until,
} from '../support/harness.js';

function startCommand({ home, taskQueue }, ...args) {
  const env = { LONGHAUL_HOME: home, LONGHAUL_TASK_QUEUE: taskQueue, ANTHROPIC_API_KEY: 'test' };
  return startNode([resolve('dist/cli/main.js'), ...args], env, { cwd: home });
}

const commandFor =
  (options) =>
  (...args) =>
    startCommand(options, ...args).exited;

describe('a failed turn', { tags: ['slow'] }, () => {
  test.each([[['retry']], [['run', '--session']]])('is listed with its reason, and %s carries it on', async (words) => {
    const model = await modelServer([{ error: { status: 401, message: 'The key was revoked.' } }, 'Hello.']);
    const longhaul = commandFor({ home: scratch(), taskQueue: `test-${randomUUID()}` });
    const id = randomUUID();
    const flags = ['--model', 'anthropic/claude-sonnet-5-5', '--base-url', model.url];
    expect((await longhaul('run', 'Hi.', '--session', id, ...flags)).code).toBe(1);
    expect((await longhaul('sessions', '--failed')).stdout).toMatch(new RegExp(`${id}.*failed.*\\n.*key was revoked`));
    expect((await longhaul('show', id)).stdout).toContain(`longhaul retry ${id}`);

    expect(await longhaul(...words, id)).toMatchObject({ code: 0, stdout: expect.stringContaining('Hello.') });
    expect(model.requests.at(-1).body.messages).toHaveLength(1);
    expect(JSON.parse((await longhaul('sessions', '--failed', '--json')).stdout)).toEqual([]);
    expect(await longhaul('retry', id)).toMatchObject({ code: 1, stderr: expect.stringContaining('nothing to retry') });
  });
});

test('watch says why a session was stalled before it began to watch', { tags: ['slow'] }, async () => {
  const { session, deploy, options } = deployment();
  await deploy(() => Promise.reject(new Error('The tenant table is gone.')));
  await session.submit({ message: 'Hi.' });
  await until(async () => (await logOf(session)).length);
  await startCommand(options, 'watch', session.sessionId).printed('The tenant table is gone.');
});

test('reconcile and cancel need no worker', { tags: ['slow'] }, async () => {
  const { session, deploy, options } = deployment();
  const longhaul = commandFor(options);
  await deploy(scriptedConfig([call('pay')], { tools: [simpleTool('pay', () => 'paid', { needsApproval: true })] }));
  const { id } = await session.submit({ message: 'Pay.' });
  await pendingOf(session);
  await deploy();
  expect(await longhaul('reconcile')).toMatchObject({ code: 0, stdout: expect.stringContaining('the store: 1.') });
  expect(await longhaul('cancel', session.sessionId)).toMatchObject({ code: 0, stdout: 'Cancelled.\n' });
  expect((await session.result(id)).error.code).toBe('cancelled');
});

describe('doctor fails while work waits for a worker', { tags: ['slow'] }, () => {
  test('that a client sent, and passes once one has done it', async () => {
    const { session, deploy, options } = deployment();
    const doctor = () => commandFor(options)('doctor');
    const { id } = await session.submit({ message: 'Hi.' });
    const complaint = new RegExp(`✗ Sessions.*${session.sessionId}: No worker.*longhaul worker`, 's');
    await expect.poll(doctor).toMatchObject({ code: 1, stdout: expect.stringMatching(complaint) });
    await deploy(scriptedConfig(['Hello.']));
    await session.result(id);
    expect(await doctor()).toMatchObject({ code: 0, stdout: expect.stringContaining('✓ Sessions') });
  });

  test('that only Temporal knows of', async () => {
    const { options } = deployment();
    const { taskQueue } = options;
    await temporal.workflow.start('agentSession', { workflowId: randomUUID(), taskQueue, args: [{ agent: 'a' }] });
    await expect
      .poll(() => commandFor(options)('doctor'))
      .toMatchObject({ code: 1, stdout: expect.stringContaining('✗ Sessions: Work is waiting') });
  });
});
