import { spawnSync } from 'node:child_process';
import { MCP, RetryableToolError } from 'longhaul';
import { expect, test } from 'vitest';
import { startProgram, until } from '../support/harness.js';
import { client, faultyServer, namesOf, openStream, run, says, stdio, stubbornChild } from './servers.js';

// An orphan that nobody has reaped yet has ended all the same.
const isRunning = (pid) =>
  /^[^Z]/.test(spawnSync('ps', ['-o', 'stat=', '-p', pid], { encoding: 'utf8' }).stdout.trim());

test('a bad configuration is refused at once, by field', () => {
  expect(() => new MCP({ transport: 'sse' } as any)).toThrow(/'stdio' \| 'http'/);
  expect(() => new MCP({ transport: 'http', url: 'localhost:80' })).toThrow(/at url/);
  expect(() => new MCP({ ...stdio(), env: { TOKEN: undefined as any } })).toThrow(/env\.TOKEN/);
});

test('an option that the transport does not have is refused, with the nearest that it has', () => {
  const http = { transport: 'http', url: 'http://127.0.0.1/mcp' };
  expect(() => new MCP({ ...http, header: {} } as any)).toThrow('"header" is not an option (did you mean "headers"?)');
  expect(() => new MCP({ ...http, env: {} } as any)).toThrow('"env" is not an option');
  expect(() => new MCP({ ...stdio(), share: true } as any)).toThrow('did you mean "shared"?');
  expect(() => new MCP({ transprot: 'stdio' } as any)).toThrow('did you mean "transport"?');
  expect(() => new MCP({ ...stdio(), shared: 'no' } as any)).toThrow('at shared');
});

test('a weak credential is hidden in errors about its own connection, and nowhere in a result', async () => {
  const headers = { 'X-Api-Key': 'swordfish' };
  const refuse = (response) => response.writeHead(401).end('swordfish is wrong');
  const refusing = await faultyServer([], (_message, response) => refuse(response));
  await expect(client({ ...refusing.config, headers }).connect()).rejects.toThrow('[redacted] is wrong');
  const { config } = await faultyServer([
    { name: 'refuse', run: refuse },
    { name: 'menu', run: () => says('Grilled swordfish. {"x-api-key":"swordfish"}') },
  ]);
  const mcp = client({ ...config, headers });
  await expect(run(mcp, 'faulty_refuse')).rejects.toThrow('[redacted] is wrong');
  expect(await run(mcp, 'faulty_menu')).toBe('Grilled swordfish. {"x-api-key":"[redacted]"}');
});

test('every page is listed once, and again only when the server says that its list changed', async () => {
  const tools = [{ name: 'c' }, { name: 'b' }];
  const server = await faultyServer(tools);
  const mcp = client(server.config);
  expect([mcp.name, mcp.connected]).toEqual([undefined, false]);
  const [first, second] = await Promise.all([mcp.listTools(), mcp.listTools()]);
  expect(await namesOf(mcp)).toEqual(['faulty_b', 'faulty_c']);
  expect(second[0]).toBe(first[0]);
  expect([mcp.name, mcp.connected, server.count('tools/list')]).toEqual(['faulty', true, 2]);

  tools.push({ name: 'a' });
  await until(() => server.streams.length);
  server.streams[0].write('data: {"jsonrpc":"2.0","method":"notifications/tools/list_changed"}\n\n');
  await expect.poll(() => namesOf(mcp)).toEqual(['faulty_a', 'faulty_b', 'faulty_c']);
  expect((await mcp.listTools())[1]).toBe(first[0]);

  await mcp.close();
  expect([mcp.connected, server.count('initialize'), server.count('DELETE')]).toEqual([false, 1, 1]);
});

test('awkward names become distinct valid ones that reach the right tool', async () => {
  const originals = ['a.b', 'a_b', 'a/b', '天', '地', `${'x'.repeat(100)}1`, `${'x'.repeat(100)}2`];
  const mcp = client({ ...(await faultyServer(originals.map((name) => ({ name })))).config, name: '1 server' });
  const names = await namesOf(mcp);
  for (const name of names) expect(name).toMatch(/^[A-Za-z_][\w-]{0,63}$/);
  expect(new Set(await Promise.all(names.map((name) => run(mcp, name))))).toEqual(new Set(originals));
});

test('structured content stands in for missing text, and what no model reads is named', async () => {
  const { config } = await faultyServer([
    { name: 'data', run: () => ({ content: [], structuredContent: { n: 1 } }) },
    { name: 'svg', run: () => ({ content: [{ type: 'image', data: 'AAAA', mimeType: 'image/svg+xml' }] }) },
  ]);
  const mcp = client(config);
  expect(await run(mcp, 'faulty_data')).toBe('{"n":1}');
  expect(await run(mcp, 'faulty_svg')).toBe('[image (image/svg+xml) cannot be shown]');
});

test('a server that starts late is found in the background', async () => {
  const server = await faultyServer();
  await server.stop();
  const mcp = client(server.config);
  await expect(mcp.listTools()).rejects.toThrow(/is unavailable: .*ECONNREFUSED/);
  await server.start();
  await until(() => server.count('tools/list'));
  await expect.poll(() => namesOf(mcp)).toEqual(['faulty_work']);
});

test('tools stay listed while their server is down, and work when it is back', async () => {
  const server = await faultyServer();
  const mcp = client(server.config);
  const [tool] = await mcp.listTools();
  await server.stop();
  await expect(run(mcp, 'faulty_work')).rejects.toThrow(/"faulty" is unavailable/);
  await server.start();
  expect(await Promise.all([run(mcp, 'faulty_work'), run(mcp, 'faulty_work')])).toEqual(['work', 'work']);
  expect((await mcp.listTools())[0]).toBe(tool);
  expect([server.runs.length, server.count('initialize')]).toEqual([2, 2]);
});

test.each([
  ['a reset', (response) => response.destroy()],
  ['a stream that ends early', (response) => openStream(response).end()],
  ['a gateway error', (response) => response.writeHead(502).end()],
])('after %s in mid-call, only an idempotent tool may be retried', async (_name, fail) => {
  const server = await faultyServer([
    { name: 'pay', run: fail },
    { name: 'read', run: fail, annotations: { readOnlyHint: true } },
  ]);
  const mcp = client(server.config);
  const error = await run(mcp, 'faulty_pay').catch((error) => error);
  expect(error.message).toMatch(/outcome is unknown/);
  expect(error).not.toBeInstanceOf(RetryableToolError);
  await expect(run(mcp, 'faulty_read')).rejects.toBeInstanceOf(RetryableToolError);
  expect(server.runs).toEqual(['pay', 'read']);
});

test('a server that knows only the 2026 protocol is reached too', async () => {
  const results = {
    'server/discover': { supportedVersions: ['2026-07-28'], capabilities: { tools: {} } },
    'tools/list': { tools: [{ name: 'work', inputSchema: { type: 'object' } }] },
    'tools/call': says('modern'),
  };
  const { config } = await faultyServer([], ({ id, method }, response) => {
    if (!results[method]) return response.writeHead(400).end();
    const result = { resultType: 'complete', ttlMs: 0, cacheScope: 'private', ...results[method] };
    return response.setHeader('content-type', 'application/json').end(JSON.stringify({ jsonrpc: '2.0', id, result }));
  });
  expect(await run(client({ ...config, name: 'new' }), 'new_work')).toBe('modern');
});

test('a child that cannot start says why', async () => {
  await expect(client({ transport: 'stdio', command: './no-such-server' }).connect()).rejects.toThrow(/ENOENT/);
  await expect(client(stdio('-e', 'throw new Error("no database")')).connect()).rejects.toThrow(
    /exited with code 1: Error: no database/,
  );
});

test('a dead child is replaced, and close() ends one that ignores the end of its input', async () => {
  const mcp = client(stubbornChild);
  await expect(run(mcp, 'child_die')).rejects.toThrow(/code 3: out of memory.*outcome is unknown/);
  const pid = await run(mcp, 'child_pid');
  expect(isRunning(pid)).toBe(true);
  await mcp.close();
  expect(isRunning(pid)).toBe(false);
});

test('a program exits by itself, silently, and takes its child with it', async () => {
  const healthy = await faultyServer();
  const stalling = await faultyServer(
    [],
    (_message, response) => stalling.count('initialize') > 1 || response.destroy(),
  );
  const configs = [stubbornChild, healthy.config, { ...stalling.config, connectTimeout: '1h' }];
  const program = startProgram(`
    import { MCP } from 'longhaul';
    const [child, healthy, stalling] = ${JSON.stringify(configs)}.map((config) => new MCP(config));
    const [, pid] = await child.listTools();
    await healthy.listTools();
    await stalling.listTools().catch(() => {});
    console.log(await pid.execute({}, { signal: new AbortController().signal }));
    process.stdin.resume();`);
  await program.printed(/\d+/);
  await until(() => healthy.streams.length && stalling.count('initialize') === 2);
  program.child.stdin.end();
  const { code, stdout, stderr } = await program.exited;
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
  await until(() => !isRunning(stdout.trim()));
});
