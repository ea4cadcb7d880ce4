import { Agent, createAgentConfig, LonghaulError, MCP, ToolRegistry } from 'longhaul';
import { scriptedProvider } from 'longhaul/testing';
import { expect, test } from 'vitest';
import { call, gate, runtime, scripted, simpleTool } from '../support/harness.js';

const defaults = {
  reasoning: true,
  maxOutputTokens: 50,
  temperature: 0.2,
  topP: 0.9,
  stop: ['END'],
  toolChoice: 'auto',
  parallelToolCalls: false,
  providerOptions: { kept: 1, replaced: 1 },
};
const webSearch = { type: 'provider', name: 'web_search', config: { max_uses: 1 } };

test('every option reaches the provider, and a send merges its own over them for that turn only', async () => {
  const { agent, provider } = scripted(() => 'ok', { ...defaults, system: 'Be brief.', providerTools: [webSearch] });
  const overrides = {
    reasoning: false,
    maxOutputTokens: 9,
    temperature: 0,
    topP: 1,
    stop: 'X',
    toolChoice: { type: 'tool', name: 't' },
    parallelToolCalls: true,
  };
  await agent.send('a', { ...overrides, providerOptions: { replaced: 2 } }).final;
  await agent.send('b', { temperature: undefined }).final;
  expect(provider.requests[0]).toMatchObject({ ...overrides, providerOptions: { kept: 1, replaced: 2 } });
  expect(provider.requests[1]).toMatchObject({
    ...defaults,
    model: 'scripted',
    system: 'Be brief.',
    providerTools: [webSearch],
  });
});

test('the properties show the configuration, and all but two are read-only', () => {
  const fileResolver = () => ({ type: 'text', content: '' });
  const { agent, provider } = scripted([], { ...defaults, name: 'clerk', fileResolver });
  expect([agent.provider, agent.model, agent.name, agent.fileResolver]).toEqual([
    provider,
    'scripted',
    'clerk',
    fileResolver,
  ]);
  expect(agent.requestOptions).toEqual(defaults);
  expect(agent.registry).toBeInstanceOf(ToolRegistry);
  expect(agent.sessionId).toMatch(/^[\da-f-]{36}$/);
  for (const name of ['provider', 'model', 'name', 'registry', 'requestOptions', 'fileResolver', 'messages']) {
    expect(() => (agent[name] = undefined)).toThrow(TypeError);
  }
});

test.each([
  [{ provider: undefined }, 'provider'],
  [{ model: '' }, 'model'],
  [{ maxSteps: 0 }, 'maxSteps'],
  [{ temperature: '1' }, 'temperature'],
  [{ sessionId: 'a\nb' }, 'session id'],
  [{ contextStore: {} }, 'contextStore'],
  [{ tools: [simpleTool('t', () => ''), simpleTool('t', () => '')] }, 'Two tools'],
])('a bad configuration %j throws at once', (config, cause) => {
  expect(() => scripted([], config)).toThrow(
    expect.objectContaining({ message: expect.stringContaining(cause), code: expect.any(String) }),
  );
});

test('a change of system shows in the next request, also in mid-turn', async () => {
  const { agent, provider } = scripted([call('switch'), 'ok'], {
    system: 'one',
    tools: [simpleTool('switch', () => (agent.system = 'two'))],
  });
  await agent.send('a').final;
  expect(provider.requests.map(({ system }) => system)).toEqual(['one', 'two']);
});

test('messages is a copy, current when a send settles, in this process and after resume() in another object', async () => {
  const { agent } = scripted(['ok']);
  await agent.send('a').final;
  agent.messages[0].content = 'changed';
  agent.messages.pop();
  expect(agent.messages).toMatchObject([{ content: 'a' }, { role: 'assistant' }]);
  const other = scripted([], { sessionId: agent.sessionId }).agent;
  expect(await other.resume()).toEqual([]);
  expect(other.messages).toEqual(agent.messages);
});

test('assigning sessionId switches session while idle, and throws otherwise', async () => {
  const held = gate();
  const { agent, provider, events } = scripted([{ text: 'one', wait: held.opened }, 'two', 'three']);
  const first = agent.sessionId;
  const { final } = agent.send('a');
  expect(() => (agent.sessionId = 'other')).toThrow(expect.objectContaining({ code: 'SESSION_BUSY' }));
  held.open();
  await final;
  agent.sessionId = `${first}-2`;
  expect(agent.messages).toEqual([]);
  await agent.send('b').final;
  agent.sessionId = first;
  await agent.send('c').final;
  expect(provider.requests.map(({ messages }) => messages.length)).toEqual([1, 1, 3]);
  expect(events.filter(({ type }) => type === 'turn:end')).toHaveLength(3);
});

test('a snapshot is plain data that restores, and its id wins over the configured one', async () => {
  const { agent, events } = scripted(['one']);
  await agent.send('a', { metadata: { ticket: 7 } }).final;
  expect(events[0].turn).toMatchObject({ owner: 'user', metadata: { ticket: 7 } });
  const snapshot = await agent.snapshot();
  expect(Object.keys(snapshot)).toEqual(['sessionId', 'messages']);
  expect(snapshot.messages[0].metadata).toEqual({ ticket: 7 });

  const saved = { ...JSON.parse(JSON.stringify(snapshot)), sessionId: `${agent.sessionId}-restored` };
  const restored = scripted(['two'], { sessionId: 'ignored' }, saved);
  expect([restored.agent.sessionId, restored.agent.messages]).toEqual([saved.sessionId, snapshot.messages]);
  await restored.agent.send('b', { id: 'b' }).final;
  expect(restored.provider.requests[0].messages.slice(0, 2)).toEqual(snapshot.messages);
  // The same program, run again after a crash.
  expect((await scripted([], {}, saved).agent.send('b', { id: 'b' }).final).response).toBe('two');
});

test('a snapshot restores over the same conversation, but not over a different one', async () => {
  const { agent } = scripted(['one']);
  await agent.send('a').final;
  const snapshot = await agent.snapshot();
  expect((await scripted(['two'], {}, snapshot).agent.send('b').final).ok).toBe(true);
  await expect(scripted([], {}, snapshot).agent.send('c').final).rejects.toMatchObject({ code: 'SESSION_EXISTS' });
  expect((await agent.snapshot()).messages).toHaveLength(4);
  const unanswered = [
    { role: 'assistant', id: 'a', content: [{ type: 'tool-call', id: 'c', name: 't', parameters: {} }] },
  ];
  expect(() => scripted([], {}, { sessionId: 'x', messages: unanswered })).toThrow('has no result');
});

test('copy() derives a configuration, starts empty and leaves the original alone', async () => {
  const { agent, provider } = scripted(() => 'ok', {
    sessionId: crypto.randomUUID(),
    temperature: 0.1,
    tools: [simpleTool('t', () => '')],
  });
  await agent.send('a').final;
  agent.system = 'changed';
  const copy = agent.copy({ model: 'other' });
  copy.registry.add(simpleTool('extra', () => ''));
  await copy.send('b').final;
  expect(provider.requests[1]).toMatchObject({
    model: 'other',
    system: 'changed',
    temperature: 0.1,
    tools: [{ name: 't' }, { name: 'extra' }],
  });
  expect([copy.messages.length, agent.model, agent.registry.size]).toEqual([2, 'scripted', 1]);
});

test('context() estimates each piece at three characters a token, and fills limit and free', async () => {
  const config = {
    system: 'x'.repeat(30),
    tools: [simpleTool('t', () => '')],
    providerTools: [webSearch],
    contextWindow: 1000,
  };
  const { agent } = scripted([{ text: 'abcd', usage: { in: 999, out: 999 } }], config);
  await agent.send('abc').final;
  const { total, tools, providerTools, ...rest } = agent.context();
  expect(rest).toEqual({ system: 10, messages: 3, mcpTools: 0, limit: 1000, free: 1000 - total });
  expect([tools > 0, providerTools > 0, total]).toEqual([true, true, 13 + tools + providerTools]);
});

test('hasTools() counts local tools, provider tools and servers', () => {
  const withServer = scripted([]).agent;
  withServer.addMcp(new MCP({ transport: 'stdio', command: 'never-started' }));
  const agents = [{}, { tools: [simpleTool('t', () => '')] }, { providerTools: [webSearch] }].map(
    (config) => scripted([], config).agent,
  );
  expect([...agents, withServer].map((agent) => agent.hasTools())).toEqual([false, true, true, true]);
});

const definition = {
  version: 1,
  name: 'clerk',
  provider: { type: 'mine', config: { region: 'eu' } },
  system: 'Be brief.',
  request: { temperature: 0.3 },
  tools: [{ name: 't' }],
  providerTools: [{ name: 'web_search', config: { max_uses: 1 } }],
};

test('a saved agent, as JSON, becomes a working one', async () => {
  const provider = scriptedProvider(['ok']);
  const session = { sessionId: crypto.randomUUID(), messages: [{ role: 'user', content: 'earlier' }] };
  const saved = JSON.parse(JSON.stringify({ definition, session }));
  const resolver = async (given) => ({
    provider,
    model: given.provider.config.region,
    tools: [simpleTool('t', () => '')],
  });
  const agent = new Agent({ ...(await createAgentConfig(saved.definition, resolver)), runtime }, saved.session);
  await agent.send('now').final;
  expect(agent.name).toBe('clerk');
  expect(provider.requests[0]).toMatchObject({
    model: 'eu',
    system: 'Be brief.',
    temperature: 0.3,
    tools: [{ name: 't' }],
    providerTools: [webSearch],
  });
  expect(provider.requests[0].messages).toHaveLength(2);
});

test("a definition's model, provider tools and servers yield to or stand in for the resolver's, as documented", async () => {
  const mcps = [{ transport: 'http', url: 'http://127.0.0.1:9/never-called' }];
  const given = { ...definition, tools: [], model: 'own', mcps };
  const built = await createAgentConfig(given, () => ({ provider: {}, model: 'fallback' }));
  expect([built.model, built.mcps[0] instanceof MCP, built.mcps[0].config]).toEqual(['own', true, mcps[0]]);
  expect(await createAgentConfig(given, () => ({ provider: {}, mcps: [], providerTools: [] }))).toMatchObject({
    mcps: [],
    providerTools: [],
  });
});

test.each([
  [{ version: 2 }, { model: 'm' }, 'version'],
  [{ tools: [] }, {}, 'names a model'],
  [{}, { model: 'm' }, 'declares tools'],
])('createAgentConfig refuses %j', async (changes, resolved, cause) => {
  const error = await createAgentConfig({ ...definition, ...changes }, () => ({ provider: {}, ...resolved })).catch(
    (thrown) => thrown,
  );
  expect([error instanceof LonghaulError, error.message]).toEqual([true, expect.stringContaining(cause)]);
});
