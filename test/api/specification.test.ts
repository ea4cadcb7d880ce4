import { AgentAbortError, anthropic, LonghaulError, MemoryContextStore, openaiCompatible } from 'longhaul';
import { startModelServer } from 'longhaul/testing';
import { expect, onTestFinished, test } from 'vitest';
import { client, faultyServer } from '../mcp/servers.js';
import { gate, scripted } from '../support/harness.js';

const summary = { messages: [{ role: 'user', content: 'summary' }] };

test('servers added later are listed at the next send, once each, and count in context()', async () => {
  const servers = [await faultyServer(), await faultyServer()];
  const mcps = servers.map(({ config }, index) => client({ ...config, name: `s${index}` }));
  const { agent, provider } = scripted(() => 'ok');
  await agent.send('a').final;
  agent.addMcps(mcps);
  await agent.snapshot();
  expect(servers.map(({ count }) => count('initialize'))).toEqual([0, 0]);
  await agent.send('b').final;
  agent.addMcp(mcps[0]);
  await agent.send('c').final;
  const offered = provider.requests.map(({ tools }) => tools.map(({ name }) => name).join());
  expect(offered).toEqual(['', 's0_work,s1_work', 's0_work,s1_work']);
  expect(servers.map(({ count }) => count('tools/list'))).toEqual([1, 1]);
  const { total, tools, mcpTools, messages } = agent.context();
  expect([mcpTools > 0, tools, total]).toEqual([true, 0, mcpTools + messages]);
});

test.each([anthropic, openaiCompatible])("a send's metadata is not sent to the model's API (%#)", async (create) => {
  const server = await startModelServer(['ok']);
  onTestFinished(() => server.close());
  const baseURL = create === anthropic ? server.url : `${server.url}/v1`;
  const { agent } = scripted([], { provider: create({ baseURL, apiKey: 'test-key' }) });
  expect((await agent.send('visible', { metadata: { ticket: 'host-only' } }).final).ok).toBe(true);
  const sent = JSON.stringify(server.requests.map(({ body }) => body));
  expect([sent.includes('visible'), sent.includes('host-only')]).toEqual([true, false]);
});

test('snapshot() waits for a compaction that is under way', async () => {
  const held = gate();
  const { agent } = scripted(['ok']);
  agent.setCompaction({ compact: () => held.pass().then(() => summary) });
  await agent.send('a').final;
  const compacting = agent.compact();
  await held.reached;
  const snapshot = agent.snapshot();
  await expect.poll(async () => (await agent.status()).queued).toBe(1);
  held.open();
  expect([await compacting, (await snapshot).messages]).toMatchObject([true, summary.messages]);
});

test('a cleared send rejects with an AgentAbortError and leaves no message or event', async () => {
  const held = gate();
  const { agent, events } = scripted([{ text: 'one', wait: held.opened }]);
  const [active, queued] = [agent.send('kept'), agent.send('dropped')];
  await agent.clear();
  const error = await queued.final.catch((thrown) => thrown);
  expect([error instanceof AgentAbortError, error instanceof LonghaulError]).toEqual([true, true]);
  held.open();
  await active.final;
  expect(JSON.stringify([agent.messages, events])).not.toContain('dropped');
});

test('copy() keeps the compaction that was set later, and does not share the context store', async () => {
  const contextStore = new MemoryContextStore();
  const { agent, provider } = scripted(() => 'ok', { contextStore });
  agent.setCompaction({ compact: () => summary });
  await agent.send('a').final;
  const copy = agent.copy();
  await copy.send('b').final;
  expect(provider.requests[1].messages).toMatchObject([{ content: 'b' }]);
  expect(await contextStore.getHistory()).toEqual(agent.messages);
  expect(await copy.compact()).toBe(true);
});

test('a stop reason that is not an answer fails the turn, and the reply is stored', async () => {
  const { agent } = scripted([{ text: 'Half', stopReason: 'context_window_exceeded' }]);
  expect(await agent.send('a').final).toMatchObject({
    ok: false,
    error: { kind: 'model', code: 'context_overflow' },
    turn: { status: 'error' },
  });
  expect(agent.messages.at(-1)).toMatchObject({ role: 'assistant', content: [{ text: 'Half' }] });
});
