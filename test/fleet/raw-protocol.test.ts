import { randomUUID } from 'node:crypto';
import { fileURLToPath } from 'node:url';
import { DefaultLogger, NativeConnection, Runtime, Worker } from '@temporalio/worker';
import { expect, test } from 'vitest';
import { call, fleet, gate, runtime, scriptedConfig, simpleTool, temporal, temporalCli } from '../support/harness.js';

test('the temporal CLI alone starts a session, gets its answer, and stops, clears, compacts and snapshots it', async () => {
  const held = gate();
  const { options } = await fleet({
    a: scriptedConfig(['Hello', call('work'), 'The gist.'], { tools: [simpleTool('work', held.pass)] }),
  });
  const id = ['-w', randomUUID()];
  const input = (value) => (value === undefined ? [] : ['--input', JSON.stringify(value)]);
  const signal = (name, value?) => temporalCli('workflow', 'signal', ...id, '--name', name, ...input(value));
  const query = async (name, value?) =>
    JSON.parse(await temporalCli('workflow', 'query', ...id, '--name', name, '-o', 'json', ...input(value)))
      .queryResult[0];

  await temporalCli(
    'workflow',
    'start',
    ...id,
    '--type',
    'agentSession',
    '-t',
    options.taskQueue,
    ...input({ agent: 'a', message: 'Hi', id: 'q1' }),
  );
  await expect
    .poll(() => query('outcome', 'q1'))
    .toMatchObject({ ok: true, response: 'Hello', stopReason: 'end_turn' });
  await signal('send', 'Work');
  await signal('send', { message: 'Never', id: 'q3' });
  await held.reached;
  expect(await query('status')).toMatchObject({ state: 'running', queued: 1 });
  await signal('clear');
  await signal('stop');
  await signal('checkpoint', { id: 'before' });
  await signal('compact');
  held.open();
  await expect.poll(async () => JSON.stringify(await query('snapshot'))).toContain('The gist.');
  expect((await query('outcome', 'q3')).error.code).toBe('cleared');
  expect(await query('snapshot', { checkpoint: 'before' })).toMatchObject({ total: 5, from: 0 });
});

test("a user's workflow gets typed output as a parent or by replyTo, and a failed turn fails its child", async () => {
  const script = ({ messages }) =>
    JSON.stringify(messages.at(-1)).includes('fail') ? { error: { status: 401 } } : '{"n":1}';
  const { options, session } = await fleet({ a: scriptedConfig(script) });
  Runtime.install({ logger: new DefaultLogger('ERROR') });
  const connection = await NativeConnection.connect({ address: runtime.address });
  const taskQueue = randomUUID();
  const worker = await Worker.create({
    connection,
    taskQueue,
    workflowsPath: fileURLToPath(new URL('caller-workflows.js', import.meta.url)),
  });
  const run = (type, ...args) => temporal.workflow.execute(type, { taskQueue, workflowId: randomUUID(), args });
  const failure = (start) => run('asParent', options.taskQueue, start).catch(({ cause }) => cause.cause);
  const schema = { type: 'object', properties: { n: { type: 'number' } }, required: ['n'] };

  await worker.runUntil(async () => {
    expect(await run('asParent', options.taskQueue, { agent: 'a', message: 'Count', schema })).toMatchObject({
      ok: true,
      response: { n: 1 },
    });
    expect((await failure({ agent: 'a', message: 'fail' })).type).toBe('auth');
    expect((await failure({ agent: 'nobody', message: 'Hi' })).message).toContain('no agent "nobody"');
    expect((await failure({ agent: 'a', message: 7 })).message).toContain('"message" must be');
    expect((await failure({ agent: 'a', message: 'Hi', schema: { type: 'nonsense' } })).type).toBe('refused');

    const remote = session('a');
    await remote.send('Hi').final;
    expect(await run('byReply', remote.sessionId, { id: 'r', message: 'Count', schema })).toMatchObject({
      id: 'r',
      response: { n: 1 },
    });
    for (const refused of [{ message: '' }, { id: 'r', message: 'Other' }]) {
      expect((await run('byReply', remote.sessionId, refused)).error.code).toBe('refused');
    }
  });
  await connection.close();
});

test('cancelling the workflow cancels its turn and keeps the text', async () => {
  const remote = (await fleet({ a: scriptedConfig([{ text: 'so far', stall: true }]) })).session('a');
  const { final } = remote.send('Hi');
  for await (const { type } of remote.events()) if (type === 'text:delta') break;
  await temporal.workflow.getHandle(remote.sessionId).cancel();
  await expect(final).rejects.toMatchObject({ code: 'CANCELLED' });
  await expect(temporal.workflow.getHandle(remote.sessionId).result()).rejects.toThrow('cancel');
  expect((await remote.snapshot()).messages[1].finishReason).toBe('cancelled');
});
