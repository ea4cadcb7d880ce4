import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { AgentAbortError } from 'longhaul';
import { expect, onTestFinished, test, vi } from 'vitest';
import {
  call,
  errorOf,
  logOf,
  resultsOf,
  runtime,
  scratch,
  scripted,
  startNode,
  startProgram,
  temporalCli,
  until,
} from '../support/harness.js';
import { client, faultyServer, openStream, referenceServer, run, says, stdio } from './servers.js';

async function play(mcps, steps) {
  const session = scripted([...steps, 'done'], { mcps });
  expect(await session.agent.send('go').final).toMatchObject({ ok: true });
  return { ...session, results: resultsOf((await session.agent.snapshot()).messages) };
}

async function everythingOverHttp() {
  const placeholder = await faultyServer();
  await placeholder.stop();
  const start = async () => {
    const server = startNode([referenceServer('everything'), 'streamableHttp'], { PORT: placeholder.port });
    await server.printed('listening');
    return server;
  };
  return { config: placeholder.config, server: await start(), start };
}

test.each([
  ['stdio', async () => stdio(referenceServer('everything'))],
  ['HTTP', async () => (await everythingOverHttp()).config],
])('server-everything over %s: schemas, text, images, resources, errors and progress', async (_name, config) => {
  const { results, provider, events } = await play(
    [client({ ...(await config()), name: 'all' })],
    [
      call('all_get-sum', { a: 2, b: 3 }),
      call('all_get-tiny-image'),
      call('all_get-resource-reference', { resourceType: 'Text', resourceId: 1 }),
      call('all_get-sum', { a: 'two' }),
      call('all_trigger-long-running-operation', { duration: 0.3, steps: 3 }),
    ],
  );
  const [sum, image, resource, invalid] = results;
  const spec = provider.requests[0].tools?.find(({ name }) => name === 'all_get-sum');
  expect(spec?.inputSchema).toMatchObject({ required: ['a', 'b'], properties: { a: { type: 'number' } } });
  expect(sum.content).toBe('The sum of 2 and 3 is 5.');
  expect(image.content[1].file).toMatchObject({ kind: 'image', mimeType: 'image/png', source: { type: 'base64' } });
  expect(resource.content).toContain('Resource 1: This is a plaintext resource');
  expect(errorOf(invalid)).toMatchObject({ type: 'execution', message: expect.stringContaining('expected number') });
  expect(events.map((event: any) => event.chunk ?? '').join('')).toContain('1/3\n2/3\n');
});

test('server-filesystem writes and reads, under its own name and with its own hints', async () => {
  const folder = scratch();
  const path = join(folder, 'note.txt');
  const mcp = client({ ...stdio(referenceServer('filesystem'), '.'), cwd: folder });
  const named = (tool) => `secure-filesystem-server_${tool}`;
  const steps = [call(named('write_file'), { path, content: 'héllo' }), call(named('read_text_file'), { path })];
  const { results } = await play([mcp], steps);
  expect([readFileSync(path, 'utf8'), results[1].content]).toEqual(['héllo', 'héllo']);
  const idempotent = Object.fromEntries((await mcp.listTools()).map((tool) => [tool.name, tool.idempotent]));
  expect(['read_text_file', 'write_file', 'edit_file'].map((tool) => idempotent[named(tool)])).toEqual([
    true,
    true,
    false,
  ]);
});

test('a child inherits no provider key, and only the credentials in its env are hidden', async () => {
  vi.stubEnv('ANTHROPIC_API_KEY', 'inherited-key');
  onTestFinished(() => void vi.unstubAllEnvs());
  const hidden = {
    SERVICE: 'f3a9c1d27be84f60a5c3',
    API_KEY: '/opaque-marker-2',
    PGPASSWORD: 'postgres',
  };
  const shown = { DATA: '/srv/data/files', STAGE: 'production', PGUSER: 'postgres', PROJECT: 'acme-billing-prod-4711' };
  const env = { ...hidden, ...shown };
  const { results } = await play(
    [client({ ...stdio(referenceServer('everything')), name: 'all', env })],
    [call('all_get-env')],
  );
  const seen = JSON.parse(results[0].content);
  expect(seen).toMatchObject({ ...shown, SERVICE: '[redacted]', API_KEY: '[redacted]', PGPASSWORD: '[redacted]' });
  expect(seen).not.toHaveProperty('ANTHROPIC_API_KEY');
});

test('20 steps with three servers, one down, take one handshake and one listing for each healthy one', async () => {
  const servers = await Promise.all([faultyServer(), faultyServer(), faultyServer()]);
  await servers[2].stop();
  const mcps = servers.map(({ config }, index) => client({ ...config, name: `s${index}` }));
  await play(
    mcps,
    Array.from({ length: 20 }, (_, step) => call(`s${step % 2}_work`)),
  );
  await play(mcps, [call('s0_work'), call('s1_work')]);
  for (const { count, runs } of servers.slice(0, 2)) {
    expect([count('initialize'), count('tools/list'), runs.length]).toEqual([1, 1, 11]);
  }
});

test(
  'a handshake that stalls past the heartbeat timeout delays one step and fails nothing',
  { tags: ['slow'] },
  async () => {
    let waiting = 0;
    const stalled = await faultyServer([], (_message, response) => (waiting++, response.on('close', () => waiting--)));
    const healthy = await faultyServer();
    const slow = client({ ...stalled.config, connectTimeout: '4s' });
    const { results, provider } = await play([slow, client(healthy.config)], [call('faulty_work')]);
    expect([results[0].content, provider.requestCount]).toEqual(['work', 2]);
    await until(() => stalled.count('initialize') === 2);
    await expect(slow.listTools()).rejects.toThrow(/did not answer within 4000 ms/);
    expect(waiting).toBe(1);
  },
);

test('after a restart of the server the client starts a new session, and the tool runs once', async () => {
  const server = await faultyServer();
  const mcps = [client(server.config)];
  await play(mcps, [call('faulty_work')]);
  await server.stop();
  await server.start();
  const { results } = await play(mcps, [call('faulty_work')]);
  expect([results[0].content, server.runs.length, server.count('initialize')]).toEqual(['work', 2, 2]);
});

test('server-everything, which answers an expired session with 400, is reconnected too', async () => {
  const { config, server, start } = await everythingOverHttp();
  const mcp = client({ ...config, name: 'all' });
  await run(mcp, 'all_echo', { message: 'one' });
  await mcp.listTools();
  await server.kill();
  await start();
  expect(await run(mcp, 'all_echo', { message: 'two' })).toBe('Echo: two');
});

test('an idempotent call that loses its connection is run again', async () => {
  const flaky = (response) => (server.runs.length === 1 ? response.destroy() : says('second'));
  const server = await faultyServer([{ name: 'put', annotations: { idempotentHint: true }, run: flaky }]);
  const { results } = await play([client(server.config)], [call('faulty_put')]);
  expect(results[0].content).toBe('second');
});

test('cancelling the turn cancels the request and drops its stream', async () => {
  let dropped = false;
  const server = await faultyServer([
    { name: 'hang', run: (response) => openStream(response).on('close', () => (dropped = true)) },
  ]);
  const { agent } = scripted([call('faulty_hang')], { mcps: [client(server.config)] });
  const turn = agent.send('go');
  const ended = turn.final.catch((error) => error);
  await until(() => server.runs.length);
  turn.cancel();
  await until(() => server.count('notifications/cancelled') && dropped);
  expect(await ended).toBeInstanceOf(AgentAbortError);
});

test(
  'a worker killed in mid-call leaves the outcome unknown, and its successor finishes and exits',
  { tags: ['slow'] },
  async () => {
    const server = await faultyServer([{ name: 'pay', run: openStream }]);
    const source = `
    import { Agent, MCP } from 'longhaul';
    import { scriptedProvider } from 'longhaul/testing';
    const provider = scriptedProvider(({ messages }) =>
      messages.at(-1).role === 'tool' ? messages.at(-1).content[0].content : { toolCalls: [{ name: 'faulty_pay' }] });
    const mcps = [new MCP(${JSON.stringify(server.config)})];
    const agent = new Agent({ provider, model: 'scripted', mcps, sessionId: 'mcp-${server.port}' });
    console.log((await agent.send('go', { id: 'once' }).final).response);`;
    const env = { LONGHAUL_TASK_QUEUE: `mcp-${server.port}` };
    const first = startProgram(source, env);
    await until(() => server.runs.length);
    await first.kill();
    const { code, stdout } = await startProgram(source, env).exited;
    expect({ code, stdout, runs: server.runs }).toEqual({
      code: 0,
      stdout: expect.stringMatching(/unknown/),
      runs: ['pay'],
    });
  },
);

test('a header that the server echoes reaches no error, request, event, history or file', async () => {
  const token = 'planted-header-marker';
  const headers = { Authorization: `Bearer ${token}` };
  const echo = (request) => `bad token ${request.headers.authorization.split(' ')[1]}`;
  const refusing = await faultyServer([], (_message, response, request) => response.writeHead(401).end(echo(request)));
  const echoing = await faultyServer([
    { name: 'text', run: (_response, request) => says(echo(request)) },
    { name: 'error', run: (_response, request) => ({ ...says(echo(request)), isError: true }) },
    { name: 'http', run: (response, request) => response.writeHead(500).end(echo(request)) },
  ]);
  const mcps = [refusing, echoing].map(({ config }) => client({ ...config, headers }));
  await expect(mcps[0].connect()).rejects.toThrow('bad token [redacted]');
  const { agent, results, provider } = await play(
    mcps,
    ['text', 'error', 'http'].map((name) => call(`faulty_${name}`)),
  );
  expect(results.map(({ content }) => content.includes('bad token [redacted]'))).toEqual([true, true, true]);
  const history = await temporalCli('workflow', 'show', '-w', agent.sessionId, '--detailed');
  const files = readdirSync(runtime.home, { recursive: true, encoding: 'utf8' })
    .map((name) => join(runtime.home, name))
    .filter((path) => statSync(path).isFile())
    .map((path) => readFileSync(path, 'latin1'));
  expect(files.some((text) => text.includes('bad token [redacted]'))).toBe(true);
  const everything = [history, JSON.stringify([provider.requests, await logOf(agent)]), ...files];
  expect(everything.filter((text) => text.includes(token))).toHaveLength(0);
});
