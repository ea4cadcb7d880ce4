import { randomUUID } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { Instruct, MCP } from 'longhaul';
import { connect } from 'longhaul/client';
import { scriptedProvider, startModelServer } from 'longhaul/testing';
import { expect, onTestFinished, test } from 'vitest';
import { z } from 'zod';
import {
  call,
  fleet,
  gate,
  resultsOf,
  runtime,
  scratch,
  scripted,
  scriptedConfig,
  simpleTool,
  startNode,
  store,
  temporal,
  until,
} from '../support/harness.js';

const lastResult = ({ messages }) => resultsOf(messages).at(-1).content;

test("a remote client has an Agent's session methods, and lists and deletes sessions", async () => {
  const { client, session } = await fleet({
    echo: scriptedConfig(({ tools, messages }) => (messages.length > 1 && tools ? '{"n":1}' : 'Hello there')),
  });
  const remote = session('echo');
  const deltas = [];
  remote.on((event) => event.type === 'text:delta' && deltas.push(event.delta));
  expect((await remote.send('Hi').final).response).toBe(deltas.join(''));
  expect(
    (await remote.send(new Instruct({ prompt: 'Count', schema: z.object({ n: z.number() }) })).final).response,
  ).toEqual({ n: 1 });
  expect([await remote.stop(), await remote.clear(), await remote.resume(), await remote.compact()]).toEqual([
    false,
    0,
    [],
    true,
  ]);
  expect((await client.list({ agent: 'echo' }))[0]).toMatchObject({
    sessionId: remote.sessionId,
    state: 'idle',
    title: 'Hi',
  });

  await remote.delete();
  expect([await client.find(remote.sessionId), await (await store()).archive(remote.sessionId)]).toEqual([
    undefined,
    [],
  ]);
  await until(() =>
    temporal.workflow
      .getHandle(remote.sessionId)
      .describe()
      .then(
        () => false,
        () => true,
      ),
  );
  expect((await remote.send('Again').final).response).toBe('Hello there');
});

test("two tenants never see each other's context, tools or MCP connection", async () => {
  const shared = new MCP({
    transport: 'stdio',
    name: 'e',
    shared: true,
    command: process.execPath,
    args: ['node_modules/@modelcontextprotocol/server-everything/dist/index.js', 'stdio'],
  });
  const script = (request) =>
    request.messages.at(-1).role === 'user' ? call(request.messages.at(-1).content) : lastResult(request);
  const { session } = await fleet({
    desk: ({ params }) =>
      scriptedConfig(script, {
        mcps: [shared],
        tools: [
          simpleTool('whoami', (_, { context, params: given }) => `${context} ${given.tenant}`, {
            context: params.tenant,
          }),
          simpleTool('grow', (_, { registry }) => registry.add(simpleTool('grown', () => 'here'))),
        ],
      }),
  });
  const [a, b, a2] = ['a', 'b', 'a'].map((tenant) => session('desk', { tenant }));
  const ask = async (remote, name) => (await remote.send(name).final).response;
  expect(await Promise.all([ask(a, 'whoami'), ask(b, 'whoami')])).toEqual(['a a', 'b b']);
  await ask(a, 'grow');
  expect([await ask(a, 'grown'), await ask(b, 'grown')]).toEqual(['here', expect.stringContaining('unknown_tool')]);
  // The server keeps this switch for each connection.
  const toggles = [];
  for (const remote of [a, b, a2]) toggles.push((await ask(remote, 'e_toggle-simulated-logging')).split(' ')[0]);
  expect(toggles).toEqual(['Started', 'Started', 'Stopped']);
});

test('agent and params are fixed at the start, and outlive the workflow', async () => {
  const { client, session } = await fleet({
    who: ({ params }) => scriptedConfig(() => params.tenant),
    other: scriptedConfig([]),
  });
  const remote = session('who', { tenant: 'a' });
  await remote.send('1').final;
  await remote.close();
  const as = (options) => client.session(remote.sessionId, options).send('2').final;
  expect((await as()).response).toBe('a');
  await expect(as({ agent: 'who', params: { tenant: 'b' } })).rejects.toThrow('other params');
  await expect(as({ agent: 'other' })).rejects.toMatchObject({ code: 'SESSION_EXISTS' });
  await expect(scripted([], { sessionId: remote.sessionId }).agent.send('3').final).rejects.toThrow(
    'belongs to the agent "who"',
  );
});

test('an unknown or missing agent is named, and the id stays free', async () => {
  const { client } = await fleet({ real: scriptedConfig(['ok']) });
  const id = randomUUID();
  for (const [agent, cause] of [
    ['toString', 'The worker has: real'],
    [undefined, 'names no "agent"'],
  ]) {
    expect((await client.session(id, { agent }).send('a').final).error.message).toContain(cause);
    await until(async () => (await temporal.workflow.getHandle(id).describe()).status.name === 'FAILED');
  }
  expect((await client.session(id, { agent: 'real' }).send('a').final).response).toBe('ok');
});

test("a caller's definition needs a resolver, and brings no command or raw options", async () => {
  const provider = scriptedProvider(['ok']);
  const definition = {
    version: 1,
    provider: { type: 'any' },
    model: 'm',
    system: 'Hi',
    request: { providerOptions: { a: 1 } },
    mcps: [
      {
        transport: 'stdio',
        command: 'node',
        args: ['node_modules/@modelcontextprotocol/server-everything/dist/index.js'],
      },
    ],
  };
  expect((await (await fleet({})).session(definition).send('a').final).error.message).toContain('no resolver');
  await (await fleet({}, { resolver: () => ({ provider }) })).session(definition).send('a').final;
  expect(provider.requests[0]).toMatchObject({ system: 'Hi', tools: [] });
  expect(provider.requests[0].providerOptions).toBeUndefined();
});

test('a remote send carries a file URL only if the agent opts in', async () => {
  const { session } = await fleet({
    shut: scriptedConfig([]),
    open: scriptedConfig(['ok'], { allowRemote: { files: true } }),
  });
  const message = [
    {
      type: 'file',
      file: {
        kind: 'image',
        name: 'a',
        mimeType: 'image/png',
        source: { type: 'url', url: 'https://example.com/a.png' },
      },
    },
  ];
  expect((await session('shut').send(message).final).error.message).toContain('allowRemote.files');
  expect((await session('open').send(message).final).ok).toBe(true);
});

test('onResult is retried, in order, and the session does not wait for it', async () => {
  const heard = [];
  const held = gate();
  let calls = 0;
  const onResult = async ({ id, response, turn }) => {
    if (!calls++) throw new Error('webhook down');
    await held.pass();
    heard.push([id, response, turn.status]);
  };
  const remote = (await fleet({ a: scriptedConfig(['one', 'two'], { onResult }) })).session('a');
  for (const id of ['1', '2']) await remote.send('go', { id }).final;
  held.open();
  await remote.close();
  expect(heard).toEqual([
    ['1', 'one', 'complete'],
    ['2', 'two', 'complete'],
  ]);
});

test('a client or worker with another store gets a clear error', async () => {
  const { options } = await fleet({ a: scriptedConfig(['ok']) });
  await until(
    async () =>
      (
        await temporal.workflowService.describeTaskQueue({
          namespace: 'default',
          taskQueue: { name: options.taskQueue },
          taskQueueType: 1,
        })
      ).pollers.length,
  );
  const stranger = connect({ ...options, home: scratch() });
  await expect(stranger.session(randomUUID(), { agent: 'a' }).send('a').final).rejects.toMatchObject({
    code: 'STORE_MISMATCH',
  });
  await stranger.close();
  await expect(scripted([], { runtime: { ...options, home: scratch() } }).agent.send('a').final).rejects.toThrow(
    'LONGHAUL_STORE',
  );
});

test(
  'SIGTERM drains a running tool, and a redeploy changes prompt, model and tools in mid-turn',
  { tags: ['slow'] },
  async () => {
    const server = await startModelServer([call('old'), call('fresh'), 'done']);
    onTestFinished(() => server.close());
    const [cwd, taskQueue] = [scratch(), randomUUID()];
    const deploy = async (version, name, execute) => {
      writeFileSync(
        join(cwd, 'longhaul.config.ts'),
        `\uFEFFimport { anthropic, defineConfig, tool } from 'longhaul';\r
       import { z } from 'zod';\r
       const version: string = '${version}';
       export default defineConfig({ taskQueue: '${taskQueue}', agents: { a: {
         provider: anthropic({ baseURL: '${server.url}' }), model: version, system: version,
         tools: [tool({ name: '${name}', description: '', schema: z.object({}), execute: ${execute} })] } } });`,
      );
      const worker = startNode([resolve('dist/cli/main.js'), 'worker'], { LONGHAUL_TASK_QUEUE: '' }, { cwd });
      await worker.printed('Worker ready');
      return worker;
    };
    const old = await deploy(
      'v1',
      'old',
      `() => (console.log('running'), new Promise((done) => process.stdin.once('data', () => done('drained'))))`,
    );
    const client = connect({ ...runtime, taskQueue });
    onTestFinished(() => client.close());
    const { final } = client.session(randomUUID(), { agent: 'a' }).send('go');
    await old.printed('running');
    old.child.kill('SIGTERM');
    await deploy('v2', 'fresh', `() => 'new tool'`);
    old.child.stdin.write('finish');
    expect([(await old.exited).code, (await final).response]).toEqual([0, 'done']);
    expect(server.requests.map(({ model, system }) => `${model} ${system}`)).toEqual(['v1 v1', 'v2 v2', 'v2 v2']);
    expect(resultsOf(server.requests[2].messages).map(({ content }) => content)).toEqual(['drained', 'new tool']);
  },
);
