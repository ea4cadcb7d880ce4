import { randomUUID } from 'node:crypto';
import { describe, expect, test } from 'vitest';
import {
  call,
  deployment,
  fleet,
  scriptedConfig,
  simpleTool,
  startProgram,
  temporal,
  until,
} from '../support/harness.js';
import { expectStalled, lineOf, slow } from './stalling.js';

describe('a session that nothing runs', () => {
  test('says so from its first send, and goes on when a worker comes', slow, async () => {
    const { client, session, deploy } = deployment();
    const { id } = await session.submit({ message: 'Hi.' });
    await expectStalled(client, session, /No worker is running.*longhaul worker/);
    expect(await client.list({ state: 'running' })).toHaveLength(1);
    await deploy(scriptedConfig(['Hello.']));
    expect((await session.result(id)).response).toBe('Hello.');
    expect(await session.status()).not.toHaveProperty('stalled');
  });

  test(
    'says so while it waits for an approval, and a cancel clears that though its context store is gone',
    slow,
    async () => {
      const { client } = await fleet({});
      const { taskQueue } = client.backend.settings;
      const sessionId = randomUUID();
      const host = startProgram(
        `import { Agent, MemoryContextStore, tool } from 'longhaul';
       import { scriptedProvider } from 'longhaul/testing';
       import { z } from 'zod';
       const pay = tool({ name: 'pay', description: '', schema: z.object({}), needsApproval: true, execute() {} });
       const provider = scriptedProvider([{ toolCalls: [{ name: 'pay' }] }]);
       const agent = new Agent({ provider, model: 'm', sessionId: '${sessionId}', tools: [pay], contextStore: new MemoryContextStore() });
       agent.on(({ type }) => console.log(type));
       await agent.send('Pay.').final;`,
        { LONGHAUL_TASK_QUEUE: taskQueue },
      );
      await host.printed('approval:requested');
      await host.kill();
      const session = client.session(sessionId);
      await expectStalled(client, session, /No worker is running this session/);
      await session.cancel();
      await expect
        .poll(() => lineOf(client, session))
        .toMatchObject({ state: 'idle', pendingApprovals: [], last: { status: 'cancelled' } });
    },
  );

  test('because its workflow was terminated is listed as closed and failed, with no approval', async () => {
    const tools = [simpleTool('pay', () => 'Paid.', { needsApproval: true })];
    const { client, session, deploy } = deployment();
    await deploy(scriptedConfig([call('pay'), 'Done.'], { tools }));
    const { id } = await session.submit({ message: 'Pay.' });
    await until(async () => (await lineOf(client, session)).pendingApprovals.length);
    await temporal.workflow.getHandle(session.sessionId).terminate();
    await expect
      .poll(() => client.list({ failed: true }))
      .toMatchObject([{ state: 'closed', pendingApprovals: [], last: { id, error: { code: 'terminated' } } }]);
    expect(await client.list({ state: 'waiting' })).toEqual([]);
    expect((await session.retry().final).response).toBe('Done.');
  });

  test('ends a send at its timeout or its cancel, and a worker that comes later does not run it', slow, async () => {
    const { session, deploy } = deployment();
    const [late, cancelled] = [session.send('Late.', { timeout: 500 }), session.send('Cancelled.')];
    const unwatched = await session.submit({ message: 'Unwatched.', timeout: 500 });
    cancelled.cancel();
    await expect(cancelled.final).rejects.toMatchObject({ code: 'CANCELLED' });
    expect((await late.final).error.code).toBe('timeout');

    const config = scriptedConfig(() => 'Hello.');
    await deploy(config);
    expect((await session.result(unwatched.id)).error.code).toBe('timeout');
    expect([(await session.snapshot()).messages, config.provider.requestCount]).toEqual([[], 0]);
  });

  test('is not stalled if it has no work', async () => {
    const { session, deploy } = deployment();
    await deploy(scriptedConfig(['Hello.']));
    await session.send('Hi.').final;
    await until(async () => {
      const { raw } = await temporal.workflow.getHandle(session.sessionId).describe();
      return !raw.pendingActivities.length && !raw.pendingWorkflowTask;
    });
    await deploy();
    const status = await session.status();
    expect([status.state, status.last.status, status.stalled]).toEqual(['idle', 'ok', undefined]);
  });
});
