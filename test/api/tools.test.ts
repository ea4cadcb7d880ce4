import { setImmediate } from 'node:timers/promises';
import { tool, toolContext, ToolRegistry } from 'longhaul';
import { expect, test } from 'vitest';
import { z } from 'zod';
import { call, errorOf, gate, resultsOf, scripted, simpleTool, until } from '../support/harness.js';

async function run(tools, ...inputs) {
  const { agent, provider } = scripted(
    [{ toolCalls: inputs.map((input) => ({ name: tools[0].name, input })) }, 'done'],
    { tools },
  );
  await agent.send('go').final;
  return { results: resultsOf(agent.messages), provider };
}

test('descriptions, defaults and constraints reach the model, and the tool gets validated input', async () => {
  const schema = z.object({
    q: z.string().describe('Words'),
    limit: z.number().min(1).max(9).default(3),
    mode: z.enum(['a', 'b']).optional(),
  });
  const { results, provider } = await run(
    [tool({ name: 'find', description: 'Finds.', schema, execute: (input) => input })],
    { q: 'x', extra: 1 },
    { q: 'x', limit: 10 },
  );
  expect(JSON.parse(JSON.stringify(provider.requests[0].tools[0]))).toEqual({
    name: 'find',
    description: 'Finds.',
    inputSchema: {
      type: 'object',
      properties: {
        q: { type: 'string', description: 'Words' },
        limit: { type: 'number', minimum: 1, maximum: 9, default: 3 },
        mode: { type: 'string', enum: ['a', 'b'] },
      },
      required: ['q'],
    },
  });
  expect([results[0].content, errorOf(results[1]).message]).toEqual([
    '{"q":"x","limit":3}',
    expect.stringContaining('limit'),
  ]);
});

test('guards run in order, rewrite or deny, and their rewrites are validated again', async () => {
  const schema = z.object({ path: z.string().max(12), cents: z.number().transform((euros) => euros * 100) });
  const guards = [
    (definition, input) => void (input.path = `${definition.name}/${input.path}`),
    (_, input) => {
      if (input.path === 'save/secret') throw new Error('not that one');
      return input.path !== 'save/no' && input;
    },
  ];
  const inputs = ['a', 'secret', 'much-too-long'.slice(0, 11), 'no'].map((path) => ({ path, cents: 2 }));
  const { results } = await run(
    [tool({ name: 'save', description: '', schema, guards, execute: (input) => input })],
    ...inputs,
  );
  expect(results[0].content).toBe('{"path":"save/a","cents":200}');
  expect(results.slice(1).map((result) => errorOf(result).type)).toEqual(['denied', 'invalid_input', 'denied']);
});

test('concurrency bounds a tool across agents', async () => {
  let [running, most] = [0, 0];
  const held = gate();
  const limited = simpleTool(
    'limited',
    async () => ((most = Math.max(most, ++running)), await held.pass(), running--),
    { concurrency: 2 },
  );
  const agents = [1, 2].map(() =>
    scripted([{ toolCalls: Array(3).fill({ name: 'limited' }) }, 'done'], { tools: [limited] }),
  );
  const finals = agents.map(({ agent }) => agent.send('go').final);
  await held.reached;
  for (const { workflow } of agents) {
    await until(
      async () =>
        (await workflow.describe().catch(() => ({}))).raw?.pendingActivities.filter(
          (activity) => activity.lastStartedTime,
        ).length === 3,
    );
  }
  held.open();
  await Promise.all(finals);
  expect(most).toBe(2);
});

test('context reaches the tool at any depth and never the model', async () => {
  const deep = async () => (await setImmediate(), toolContext());
  const context = { password: 'hunter2' };
  const { results, provider } = await run(
    [simpleTool('t', async (_, given) => (await deep()) === given && given.context === context, { context })],
    {},
  );
  expect([results[0].content, JSON.stringify(provider.requests).includes('hunter2')]).toEqual(['true', false]);
  expect(() => toolContext()).toThrow('only while a tool is running');
});

test('a tool can return text, image and file parts, and report usage', async () => {
  const parts = [
    { type: 'text', text: 'See:' },
    {
      type: 'file',
      file: { kind: 'image', name: 'a.png', mimeType: 'image/png', source: { type: 'base64', data: 'AAAA' } },
    },
    {
      type: 'file',
      file: { kind: 'text', name: 'a.txt', mimeType: 'text/plain', source: { type: 'text', content: 'hi' } },
    },
  ];
  const tools = [simpleTool('t', (_, { reportUsage }) => (reportUsage({ in: 100, out: 0 }), parts))];
  const { agent, provider } = scripted([call('t'), 'ok'], { tools });
  expect((await agent.send('go').final).usage.in).toBeGreaterThan(100);
  expect(resultsOf(provider.requests[1].messages)[0].content).toEqual(parts);
});

test('registry changes take effect in mid-turn and persist', async () => {
  const unlock = simpleTool(
    'unlock',
    (_, { registry }) => (registry.add(simpleTool('prize', () => 'won')), registry.remove('unlock')),
  );
  const { agent, provider } = scripted([call('unlock'), call('prize'), 'ok', 'ok'], { tools: [unlock] });
  await agent.send('a').final;
  await agent.send('b').final;
  expect(provider.requests.map(({ tools }) => tools.map(({ name }) => name).join())).toEqual([
    'unlock',
    'prize',
    'prize',
    'prize',
  ]);
  expect(resultsOf(agent.messages)[1].content).toBe('won');
});

test('a registry lists each kind, and refuses a name twice', () => {
  const [local, remote] = ['local', 'remote'].map((name) => simpleTool(name, () => ''));
  const registry = new ToolRegistry({ tools: [local] });
  registry.addMcp(remote);
  registry.addProvider({ type: 'provider', name: 'web_search' });
  expect([registry.size, registry.has('web_search'), registry.get('remote'), registry.executable()]).toEqual([
    3,
    true,
    remote,
    [local, remote],
  ]);
  expect(() => registry.add(remote)).toThrow('Two tools are named "remote"');
});

test.each([
  [{ name: 'has space' }, 'name'],
  [{ schema: z.string() }, 'object'],
  [{ schema: z.object({ at: z.date() }) }, 'JSON Schema'],
  [{ timeout: 'soon' }, 'timeout'],
  [{ concurrency: 0 }, 'concurrency'],
])('a tool that cannot work is refused when it is defined (%#)', (changes, cause) => {
  expect(() => simpleTool('t', () => '', changes)).toThrow(cause);
});

test('a guard sees defaults, and what it returns is transformed once', async () => {
  const cents = z.number().transform((euros) => euros * 100);
  const capped = tool({
    name: 'pay',
    description: '',
    schema: z.object({ order: z.object({ cents }) }),
    guards: [(_, { order }) => ({ order: { cents: Math.min(order.cents, 5) } })],
    execute: (input) => input,
  });
  expect((await run([capped], { order: { cents: 9 } })).results[0].content).toBe('{"order":{"cents":500}}');
  const doubled = tool({
    name: 'n',
    description: '',
    schema: z.object({ n: z.number().default(2) }),
    guards: [(_, { n }) => ({ n: n * 2 })],
    execute: ({ n }) => n,
  });
  expect((await run([doubled], {})).results[0].content).toBe('4');
});

test('a call that timed out keeps its slot until it really ends', async () => {
  const held = gate();
  let runs = 0;
  const stubborn = simpleTool('t', () => (runs++, held.pass()), { concurrency: 1, timeout: 20 });
  const { agent, seen } = scripted([{ toolCalls: [{ name: 't' }, { name: 't' }] }, 'done'], { tools: [stubborn] });
  const { final } = agent.send('go');
  await seen('action:error');
  expect([(await agent.status()).state, runs]).toEqual(['running', 1]);
  held.open();
  expect([(await final).ok, runs]).toEqual([true, 2]);
});
