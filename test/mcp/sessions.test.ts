import { createAgentTool, MCP } from 'longhaul';
import { expect, onTestFinished, test, vi } from 'vitest';
import { call, fleet, gate, scriptedConfig, simpleTool, until } from '../support/harness.js';
import { faultyServer, says } from './servers.js';

/** A server whose tool tells which connection called it. */
async function whoServer(options = {}) {
  const server = await faultyServer([
    { name: 'who', run: (_response, request) => says(request.headers['mcp-session-id']) },
  ]);
  return { ...server, mcps: [new MCP({ ...server.config, ...options })] };
}

/** Calls the tool that the message names and answers with its result, or just answers "hello". */
function obey({ messages }) {
  const { role, content } = messages.at(-1);
  if (role === 'tool') return content[0].content;
  return content === 'hello' ? 'hello' : call(content, { task: 'faulty_who' });
}

const ask = async (session, message = 'faulty_who') => (await session.send(message).final).response;

test('each session and each sub-agent has a connection of its own, and keeps it between turns', async () => {
  const { mcps } = await whoServer();
  const helper = createAgentTool({ name: 'helper', description: 'Helps', agent: scriptedConfig(obey, { mcps }) });
  const { session, client } = await fleet({ desk: scriptedConfig(obey, { mcps, tools: [helper] }) });
  const [ann, bob] = [session('desk'), session('desk')];
  const seen = await Promise.all([ask(ann), ask(bob)]);
  seen.push(await ask(ann, 'helper'));
  expect(await ask(ann)).toBe(seen[0]);

  await ann.delete();
  seen.push(await ask(client.session(ann.sessionId, { agent: 'desk' })));
  expect(seen).toEqual(Array(4).fill(expect.stringMatching(/^[\da-f-]{36}$/)));
  expect(new Set(seen).size).toBe(4);
});

test('with "shared", sessions with equal params use one connection', async () => {
  const { mcps } = await whoServer({ shared: true });
  const { session } = await fleet({ desk: scriptedConfig(obey, { mcps }) });
  const [first, second, other] = await Promise.all(['a', 'a', 'b'].map((tenant) => ask(session('desk', { tenant }))));
  expect([first === second, first === other]).toEqual([true, false]);
});

test('a connection that only listed tools is closed after the turn, and opened again only for a call', async () => {
  const { mcps, count } = await whoServer();
  const chat = (await fleet({ desk: scriptedConfig(obey, { mcps }) })).session('desk');
  await ask(chat, 'hello');
  await until(() => count('DELETE') === 1);
  await ask(chat, 'hello');
  expect(count('initialize')).toBe(1);
  expect(await ask(chat)).toMatch(/^[\da-f-]{36}$/);
});

test(
  'a connection is closed with its session or sub-agent, or when long idle, and never in mid-turn',
  { tags: ['slow'] },
  async () => {
    const { mcps, count } = await whoServer();
    const held = gate();
    const helper = createAgentTool({ name: 'helper', description: 'Helps', agent: scriptedConfig(obey, { mcps }) });
    const { session } = await fleet({
      desk: scriptedConfig(obey, { mcps, tools: [helper, simpleTool('hold', held.pass)] }),
    });
    const [busy, idle, closed, deleted] = Array.from({ length: 4 }, () => session('desk'));
    const [connection] = await Promise.all([busy, idle, closed, deleted].map((remote) => ask(remote)));
    await ask(idle, 'helper');
    await Promise.all([closed.close(), deleted.delete()]);
    await until(() => count('DELETE') === 3);

    const holding = ask(busy, 'hold');
    await held.reached;
    const now = Date.now;
    const clock = vi.spyOn(Date, 'now').mockImplementation(() => now() + 31 * 60_000);
    onTestFinished(() => clock.mockRestore());
    await until(() => count('DELETE') === 4);
    clock.mockRestore();
    held.open();
    await holding;
    expect([await ask(busy), count('DELETE')]).toEqual([connection, 4]);
  },
);
