import { createAgentTool, tool } from 'longhaul';
import { createGateway } from 'longhaul/gateway';
import { expect, test } from 'vitest';
import { z } from 'zod';
import { call, deployment, gate, pendingOf, scripted, scriptedConfig, temporal, until } from '../support/harness.js';

const slow = { tags: ['slow'] };

function paying(options = {}) {
  const paid = [];
  const pay = tool({
    name: 'pay',
    description: '',
    schema: z.object({ euros: z.number().max(1000) }),
    needsApproval: true,
    execute: ({ euros }) => void paid.push(euros),
    ...options,
  });
  const script = ({ messages }) => (messages.length === 1 ? call('pay', { euros: 20 }) : 'Done.');
  return { paid, config: scriptedConfig(script, { tools: [pay] }) };
}

/** A session that waits for an approval, and whose worker has left. */
async function unattended(options?) {
  const { paid, config } = paying(options);
  const { client, session, deploy } = deployment();
  await deploy(config);
  const sent = await session.submit({ message: 'Pay.' });
  const [approval] = await pendingOf(session);
  await deploy();
  const finish = () => deploy(config).then(() => session.result(sent.id));
  return { client, session, approval, paid, finish };
}

const deadlineOf = ({ deadline }) => until(() => Date.now() > Date.parse(deadline) + 100);

test.each([
  ['the client', (session, id) => session.approve(id, { approved: true }).catch(() => {})],
  [
    'a raw signal',
    ({ sessionId }, id) => temporal.workflow.getHandle(sessionId).signal('approve', { id, approved: true }),
  ],
])(
  'an approval that %s gives after its deadline runs nothing, though no worker saw the deadline',
  slow,
  async (_, approve) => {
    const { session, approval, paid, finish } = await unattended({ approvalTimeout: 2500 });
    await deadlineOf(approval);
    await approve(session, approval.id);
    expect([(await finish()).response, paid]).toEqual(['Done.', []]);
  },
);

test('an approval given in time counts, though no worker sees it until after the deadline', slow, async () => {
  const { session, approval, paid, finish } = await unattended({ approvalTimeout: 5000 });
  expect(await session.approve(approval.id, { approved: true })).toBe(true);
  await deadlineOf(approval);
  expect([(await finish()).response, paid]).toEqual(['Done.', [20]]);
});

test('with no worker up, the first decision is reported as recorded, and a second as too late', slow, async () => {
  const { client, session, approval, paid, finish } = await unattended();
  const gateway = createGateway({ client, token: 'operator-token' });
  const recorded = await gateway(
    new Request(`http://gateway/v1/sessions/${session.sessionId}/approve`, {
      method: 'POST',
      headers: { authorization: 'Bearer operator-token' },
      body: JSON.stringify({ id: approval.id, approved: true }),
    }),
  );
  expect([recorded.status, await recorded.json()]).toEqual([202, { recorded: true }]);
  expect(await session.approve(approval.id, { approved: false })).toBe(false);
  expect(await client.find(session.sessionId)).toMatchObject({ pendingApprovals: [] });
  expect([(await finish()).response, paid]).toEqual(['Done.', [20]]);
});

test("an edit that fails the schema leaves a sub-agent's approval pending too", async () => {
  const { paid, config } = paying();
  const tools = [createAgentTool({ name: 'helper', description: '', agent: config })];
  const { agent } = scripted([call('helper', { task: 'Pay.' }), 'Done.'], { tools });
  const { final } = agent.send('Go.');
  const [{ id }] = await pendingOf(agent);
  await expect(agent.approve(id, { approved: true, input: { euros: 5000 } })).rejects.toThrow(/still pending/);
  expect(await agent.approve(id, { approved: true, input: { euros: 50 } })).toBe(true);
  expect([(await final).response, paid]).toEqual(['Done.', [50]]);
});

test.each(['onResult', 'onApproval'])(
  '%s runs once, though the run fills up while it is running',
  slow,
  async (hook) => {
    const held = gate();
    let calls = 0;
    const { config } = paying({ needsApproval: hook === 'onApproval' });
    const { agent, workflow } = scripted([], { ...config, [hook]: () => (calls++, held.pass()) });
    const { final } = agent.send('Pay.');
    await held.reached;
    const { runId } = await workflow.describe();
    // More events than a run keeps before it continues as new.
    for (let batch = 0; batch < 16; batch++)
      await Promise.all(Array.from({ length: 100 }, () => workflow.signal('cancel', { id: 'nothing' })));
    await workflow.query('status');
    held.open();
    await until(async () => (await workflow.describe()).runId !== runId);
    for (const { id } of (await agent.status()).pendingApprovals) await agent.approve(id, { approved: true });
    await final;
    await agent.close();
    expect(calls).toBe(1);
  },
);
