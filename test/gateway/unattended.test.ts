import { randomUUID } from 'node:crypto';
import { createGateway } from 'longhaul/gateway';
import { expect, test } from 'vitest';
import { call, fleet, pendingOf, scriptedConfig, simpleTool, temporal } from '../support/harness.js';

const gated = () =>
  scriptedConfig(
    ({ messages }) => (messages.length === 1 ? call('pay') : JSON.stringify(messages.map(({ content }) => content))),
    { tools: [simpleTool('pay', () => 'paid', { needsApproval: true })] },
  );

test('the gateway steers, approves, forks and schedules, and a customer may do only what authorize allows', async () => {
  const { client, session } = await fleet({ a: gated() });
  const remote = session('a');
  const authorize = ({ sessionId, action }) => sessionId?.startsWith(remote.sessionId) && action !== 'approve';
  const gateway = createGateway({ client, token: 'operator-token', authorize });
  const post = (path, body, token?, method = 'POST') =>
    gateway(
      new Request(`http://gateway/v1/${path}`, {
        method,
        body: JSON.stringify(body),
        headers: token ? { authorization: `Bearer ${token}` } : {},
      }),
    );
  const own = `sessions/${remote.sessionId}`;

  const { final } = remote.send('go');
  const decision = { id: (await pendingOf(remote))[0].id, approved: true };
  const statuses = [];
  for (const [path, body, token] of [
    [`${own}/steer`, { message: 'by HTTP' }],
    [`${own}/approve`, decision],
    [`${own}/approve`, decision, 'operator-token'],
    [`${own}/approve`, decision, 'operator-token'],
    [`${own}/fork`, { sessionId: 'someone-else' }],
    [`${own}/fork`, { at: 1 }],
    [`${own}/fork`, { at: 1, sessionId: `${remote.sessionId}-copy` }],
  ])
    statuses.push((await post(path, body, token)).status);
  expect(statuses).toEqual([200, 403, 200, 404, 403, 403, 200]);
  expect((await final).response).toMatch(/paid.*by HTTP/);

  const [path, schedule] = [`schedules/${randomUUID()}`, { agent: 'a', message: 'go', cron: '0 9 1 1 *' }];
  const answers = [
    await post(path, schedule),
    await post(path, schedule, 'operator-token'),
    await post(path, undefined, 'operator-token', 'DELETE'),
  ];
  expect(answers.map(({ status }) => status)).toEqual([403, 201, 204]);
});

test('bare signals steer and approve, and a malformed approval decides nothing', async () => {
  const remote = (await fleet({ a: gated() })).session('a');
  const { final } = remote.send('go');
  const [{ id }] = await pendingOf(remote);
  const workflow = temporal.workflow.getHandle(remote.sessionId);
  await workflow.signal('approve', { id, approved: 'false' });
  expect(await workflow.query('status')).toMatchObject({ state: 'waiting', refused: [{ input: 'approve' }] });
  await workflow.signal('steer', 'by signal');
  await workflow.signal('approve', { id, approved: true });
  expect((await final).response).toMatch(/paid.*by signal/);
});
