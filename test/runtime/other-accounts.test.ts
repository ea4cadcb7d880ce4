// The raw Temporal client here plays another account on the machine: it reaches the server, but not the data folder.
import { randomUUID } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Client, Connection } from '@temporalio/client';
import { createAgentTool, startWorker, workspaceTools } from 'longhaul';
import { connect } from 'longhaul/client';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { call, pendingOf, resultsOf, scratch, scriptedConfig, until } from '../support/harness.js';

describe('on the embedded server', { tags: ['slow'] }, () => {
  const options = { home: scratch(), address: undefined, taskQueue: `test-${randomUUID()}` };
  const root = scratch();
  /** A message that starts with "touch" is run as a command. */
  const script = ({ messages }) => {
    const { role, content } = messages.at(-1);
    return role === 'user' && content.startsWith('touch') ? call('shell', { command: content }) : 'Done.';
  };
  const coder = scriptedConfig(script, { tools: workspaceTools({ root, shell: true }) });
  const agents = {
    coder,
    plain: scriptedConfig(() => 'Hello.'),
    lead: scriptedConfig(({ messages }) => (messages.length === 1 ? call('coder', { task: 'Look.' }) : 'Done.'), {
      tools: [createAgentTool({ name: 'coder', description: '', agent: coder })],
    }),
  };
  let worker, client, stranger;
  beforeAll(async () => {
    worker = await startWorker({ agents }, options);
    client = connect(options);
    const { address } = JSON.parse(readFileSync(join(options.home, 'server.json'), 'utf8'));
    stranger = new Client({ connection: Connection.lazy({ address }) });
  });
  afterAll(async () => {
    await Promise.all([client.close(), stranger.connection.close()]);
    await worker.stop();
  });

  const startRaw = (agent, message, workflowId = randomUUID()) =>
    stranger.workflow.execute('agentSession', {
      workflowId,
      taskQueue: options.taskQueue,
      args: [{ agent, message, closeWhenIdle: true }],
    });
  const refusal = expect.stringContaining('can read the data folder');

  test('an agent with workspace tools takes no raw start, and an agent without them does', async () => {
    await expect(startRaw('coder', 'Look.')).rejects.toMatchObject({ cause: { message: refusal } });
    expect((await startRaw('plain', 'Hi.')).response).toBe('Hello.');
  });

  test('a raw send, steer or approval is refused, and the owner still decides', async () => {
    const session = client.session(randomUUID(), { agent: 'coder' });
    const workflow = stranger.workflow.getHandle(session.sessionId);
    const { final } = session.send('touch owned');
    const [{ id }] = await pendingOf(session);
    await workflow.signal('approve', { id, approved: true, input: { command: 'touch approved' } });
    await workflow.signal('approve', { id, approved: true });
    await workflow.signal('steer', { message: 'touch steered', id: 'steer' });
    await workflow.signal('send', { message: 'touch sent', id: 'send', signature: 'guessed' });
    await until(async () => (await workflow.query('status')).refused?.length >= 2);
    expect(readdirSync(root)).toEqual([]);

    expect(await session.approve(id, { approved: true })).toBe(true);
    await final;
    for (const refused of ['steer', 'send']) expect((await session.result(refused)).error.message).toEqual(refusal);
    expect(readdirSync(root)).toEqual(['owned']);
    expect(JSON.stringify(await session.snapshot())).not.toMatch(/steered|touch sent|touch approved/);
  });

  test('stop, clear, compact and snapshot stay open', async () => {
    const session = client.session(randomUUID(), { agent: 'coder' });
    const workflow = stranger.workflow.getHandle(session.sessionId);
    const [active, queued] = [session.send('touch stopped'), session.send('Later.')];
    await pendingOf(session);
    await workflow.signal('clear');
    await expect(queued.final).rejects.toMatchObject({ code: 'CLEARED' });
    await workflow.signal('stop');
    expect((await active.final).stopReason).toBe('stopped');
    expect((await workflow.query('snapshot')).messages[0].content).toBe('touch stopped');
    await workflow.signal('compact', { id: 'compact' });
    expect((await session.result('compact')).ok).toBe(true);
  });

  test("a sub-agent with workspace tools works for its owner's send, and not for a raw one", async () => {
    const [owned, raw] = [client.session(randomUUID(), { agent: 'lead' }), client.session(randomUUID())];
    await owned.send('Go.').final;
    await startRaw('lead', 'Go.', raw.sessionId);
    const answerOf = async (session) => resultsOf((await session.snapshot()).messages)[0].content;
    expect([await answerOf(owned), await answerOf(raw)]).toEqual(['Done.', refusal]);
  });

  test("the owner's schedule runs", async () => {
    const id = `nightly-${randomUUID()}`;
    await client.schedules.create({ id, agent: 'coder', message: 'Look.', cron: '0 9 1 1 *' });
    await stranger.schedule.getHandle(id).trigger();
    const runs = async () => (await client.list()).filter(({ sessionId }) => sessionId.startsWith(id));
    await expect.poll(runs).toMatchObject([{ last: { status: 'ok' } }]);
  });
});
