import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { resolve } from 'node:path';
import { json } from 'node:stream/consumers';
import { MCP } from 'longhaul';
import { onTestFinished } from 'vitest';

export const referenceServer = (name) => resolve(`node_modules/@modelcontextprotocol/server-${name}/dist/index.js`);

export const stdio = (...args) => ({ transport: 'stdio' as const, command: process.execPath, args });

export function client(config) {
  const mcp = new MCP(config);
  onTestFinished(() => mcp.close());
  return mcp;
}

export const namesOf = async (mcp) => (await mcp.listTools()).map((tool) => tool.name);

/** Calls a tool without an agent. */
export async function run(mcp, name, input = {}, context = {}) {
  const tool = (await mcp.listTools()).find((tool) => tool.name === name);
  return tool.execute(input, { signal: new AbortController().signal, emit() {}, ...context });
}

export const says = (text) => ({ content: [{ type: 'text', text }] });

/**
 * A streamable HTTP server that misbehaves on request, and lists one tool a page. A tool's `run` and `intercept`
 * get the raw response; `intercept` returns true if it has taken the request.
 */
export async function faultyServer(tools: any[] = [{ name: 'work' }], intercept: any = () => false) {
  const received: any[] = [];
  const sessions = new Set();
  const streams: any[] = [];
  const runs: string[] = [];
  const server = createServer(async (request, response) => {
    const message: any = request.method === 'POST' ? await json(request) : { method: request.method };
    const { id, method, params } = message;
    received.push(message);
    if (intercept(message, response, request)) return;
    const reply = (result) =>
      response.setHeader('content-type', 'application/json').end(JSON.stringify({ jsonrpc: '2.0', id, result }));
    if (method === 'initialize') {
      const session = randomUUID();
      sessions.add(session);
      response.setHeader('mcp-session-id', session);
      const serverInfo = { name: 'faulty', version: '1' };
      return reply({ ...params, serverInfo, capabilities: { tools: { listChanged: true } } });
    }
    if (!sessions.has(request.headers['mcp-session-id'])) return response.writeHead(404).end();
    if (method === 'GET') return streams.push(openStream(response));
    if (id === undefined) return response.writeHead(202).end();
    if (method === 'tools/list') {
      const page = Number(params?.cursor ?? 0);
      const nextCursor = page + 1 < tools.length ? String(page + 1) : undefined;
      return reply({ tools: [{ inputSchema: { type: 'object' }, ...tools[page] }], nextCursor });
    }
    runs.push(params.name);
    const { run = () => says(params.name) } = tools.find((tool) => tool.name === params.name);
    const result = await run(response, request);
    if (result?.content) reply(result);
  });
  const listen = (port) => once(server.listen(port, '127.0.0.1'), 'listening');
  await listen(0);
  const { port } = server.address() as any;
  const stop = () => new Promise((done) => (sessions.clear(), server.close(done).closeAllConnections()));
  onTestFinished(() => stop().then(() => {}));
  return {
    config: { transport: 'http' as const, url: `http://127.0.0.1:${port}/mcp` },
    port,
    runs,
    streams,
    stop,
    start: () => listen(port),
    count: (method) => received.filter((message) => message.method === method).length,
  };
}

export function openStream(response) {
  response.writeHead(200, { 'content-type': 'text/event-stream' }).flushHeaders();
  return response;
}

/** A stdio server that tells its pid, can die in mid-call, and does not exit when its input ends. */
export const stubbornChild = stdio(
  '-e',
  `setInterval(() => {}, 1000);
  console.log('starting');
  console.error('a line of log');
  require('node:readline').createInterface({ input: process.stdin }).on('line', (line) => {
    const { id, method, params } = JSON.parse(line);
    if (params?.name === 'die') console.error('out of memory'), process.exit(3);
    const result = {
      initialize: { ...params, serverInfo: { name: 'child', version: '1' }, capabilities: { tools: {} } },
      'tools/list': { tools: ['pid', 'die'].map((name) => ({ name, inputSchema: { type: 'object' } })) },
      'tools/call': { content: [{ type: 'text', text: String(process.pid) }] },
    }[method];
    if (result) console.log(JSON.stringify({ jsonrpc: '2.0', id, result }));
  });`,
);
