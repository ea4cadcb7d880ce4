import { expect, test } from 'vitest';
import { deployment, scriptedConfig, temporal } from '../support/harness.js';

const forTenant = ({ params }) => scriptedConfig(() => `For ${params.tenant}.`);
const textsOf = ({ messages }) => messages.map(({ content }) => content[0].text ?? content);

test('of two senders that start one id while no worker is up, the second is refused', async () => {
  const { client, deploy, session } = deployment();
  const [first, second] = ['ada', 'bob'].map((tenant) =>
    client.session(session.sessionId, { agent: 'a', params: { tenant } }),
  );
  const { id } = await first.submit({ message: 'From Ada.' });
  await expect(second.submit({ message: 'From Bob.' })).rejects.toMatchObject({ code: 'SESSION_EXISTS' });
  await deploy(forTenant);
  expect((await first.result(id)).response).toBe('For ada.');
  expect(textsOf(await first.snapshot())).toEqual(['From Ada.', 'For ada.']);
});

test("a send is refused if a raw start, which the store has not heard of, made the session somebody else's", async () => {
  const { client, deploy, options, session } = deployment();
  const { sessionId } = session;
  await temporal.workflow.start('agentSession', {
    workflowId: sessionId,
    taskQueue: options.taskQueue,
    args: [{ agent: 'a', params: { tenant: 'ada' }, message: 'From Ada.' }],
  });
  const second = client.session(sessionId, { agent: 'a', params: { tenant: 'bob' } });
  const { id } = await second.submit({ message: 'From Bob.' });
  await deploy(forTenant);
  const anyone = client.session(sessionId);
  expect((await anyone.result(id)).error).toMatchObject({
    code: 'refused',
    message: expect.stringContaining('params'),
  });
  expect(textsOf(await anyone.snapshot())).toEqual(['From Ada.', 'For ada.']);
});
