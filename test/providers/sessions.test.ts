import { LLMock } from '@copilotkit/aimock';
import { calcPrice } from '@pydantic/genai-prices';
import { scriptedProvider } from 'longhaul/testing';
import { describe, expect, onTestFinished, test } from 'vitest';
import { call, resultsOf, scripted, simpleTool, textOfTurn } from '../support/harness.js';
import { ask, connect, modelServer, PROVIDERS } from './helpers.js';

const tools = [simpleTool('look', () => 'seen')];
const loop = ({ messages }) =>
  messages.at(-1).role === 'tool'
    ? { thinking: 'So.', text: 'Done.' }
    : { thinking: 'Hm.', text: 'Looking.', toolCalls: [{ name: 'look' }, { name: 'look' }] };
const names = Object.keys(PROVIDERS);

describe.each(names)('a session on %s', (name) => {
  test(
    'rides out a rate limit, overload, a cut and a stall, and is cancelled at the socket',
    { tags: ['slow'] },
    async () => {
      // The first request loads the SDK, which a busy machine could take for a stall.
      await ask(connect(name, await modelServer(['ok'])));
      const faults = [{ error: { status: 429, retryAfterMs: 5 } }, { error: { status: 529, retryAfterMs: 5 } }];
      const server = await modelServer([
        { text: 'cut', cut: true },
        ...faults,
        call('look'),
        { text: 'stalled', stall: true },
        'Done.',
        { text: 'last', stall: true },
      ]);
      const { agent, events, seen } = scripted([], {
        provider: connect(name, server),
        tools,
        retry: { stallTimeout: 700 },
      });
      expect(textOfTurn((await agent.send('go').final).turn)).toBe('Done.');
      expect(events.filter(({ type }) => type === 'step:reset')).toHaveLength(4);
      const cancelled = agent.send('again');
      await seen('text:delta', 4);
      cancelled.cancel();
      await server.requests[6].closed;
      await expect(cancelled.final).rejects.toThrow('cancelled');
    },
  );

  test('completes a tool loop against aimock', async () => {
    const mock = new LLMock({ port: 0, host: '127.0.0.1' });
    mock.on({ predicate: ({ messages }) => messages.at(-1).role === 'tool' }, { content: 'Done.' });
    mock.onMessage('go', { toolCalls: [{ name: 'look', arguments: '{}' }] });
    const url = `${await mock.start()}/v1`;
    onTestFinished(() => mock.stop());
    const { agent } = scripted([], { provider: connect(name, { url }), tools, retry: { maxAttempts: 1 } });
    expect(await agent.send('go').final).toMatchObject({ response: 'Done.' });
    expect(resultsOf(agent.messages)[0].content).toBe('seen');
  });
});

test('a conversation with reasoning and calls moves from each provider to each other one', async () => {
  const server = await modelServer(loop);
  const sessionId = crypto.randomUUID();
  // Steps of 1 to 4 around a ring of five visit every ordered pair.
  const route = [0, ...[1, 2, 3, 4].flatMap((stride) => [1, 2, 3, 4, 5].map((count) => (stride * count) % 5))];
  for (const stop of route) {
    const { agent } = scripted([], {
      provider: connect(names[stop], server),
      model: `model-${stop}`,
      sessionId,
      tools,
    });
    expect((await agent.send('go').final).error).toBeUndefined();
  }
  expect([server.rejections, resultsOf(server.requests.at(-1).messages).length]).toEqual([[], 2 * route.length]);
});

test("Anthropic's thinking goes back after a revival, and not once compaction has changed its past", async () => {
  const server = await modelServer(loop);
  const { agent } = scripted([], { provider: connect('anthropic', server), tools });
  const thoughts = () => server.requests.at(-1).rawBody.match(/"signature"/g)?.length;
  await agent.send('one').final;
  await agent.close();
  await agent.send('two').final;
  expect([thoughts(), server.requests.at(-1).rawBody.includes('boundTo')]).toEqual([3, false]);
  agent.setCompaction({
    compact: ({ messages }) => ({ messages: [{ role: 'user', content: 'summary' }, ...messages.slice(-3)] }),
  });
  await agent.compact();
  await agent.send('three').final;
  expect([thoughts(), server.rejections]).toEqual([1, []]);
});

test('fallbacks are asked in order, and a model that failed rests', async () => {
  const [broke, spare] = [
    scriptedProvider(() => ({ error: { status: 429, code: 'insufficient_quota' } })),
    scriptedProvider([call('look'), 'Done.']),
  ];
  const fallback = [
    { provider: broke, model: 'second' },
    { provider: spare, model: 'third' },
  ];
  const { agent, provider } = scripted(() => ({ text: 'void', error: { status: 529 } }), { fallback, tools });
  const { turn, usage } = await agent.send('go').final;
  // The first model was billed for the text that it wrote before it failed.
  expect([textOfTurn(turn), usage.breakdown.map(({ model }) => model)]).toEqual(['Done.', ['scripted', 'third']]);
  expect([provider.requestCount, broke.requestCount]).toEqual([1, 1]);
});

test('a bad key does not fall back, and a broken fallback does not end a turn that can still finish', async () => {
  const broken = scriptedProvider(() => ({ error: { status: 401 } }));
  const { agent } = scripted([{ error: { status: 401 } }, { error: { status: 529, retryAfterMs: 1 } }, 'Done.'], {
    fallback: [{ provider: broken, model: 'b' }],
  });
  expect([(await agent.send('a').final).error.code, broken.requestCount]).toEqual(['auth', 0]);
  expect([(await agent.send('b').final).response, broken.requestCount]).toEqual(['Done.', 1]);
});

test('cost comes from the price list or an override, and an unknown price is not zero', async () => {
  const usage = { in: 1000, out: 100, cachedIn: 600 };
  const provider = connect('anthropic', await modelServer(() => ({ text: 'ok', usage })));
  const sessionId = crypto.randomUUID();
  const run = async (config) => {
    const { agent } = scripted([], { provider, sessionId, ...config });
    return {
      cost: (await agent.send('go').final).usage.cost,
      total: (await agent.status()).usage.cost,
      limit: agent.context().limit,
    };
  };
  const listed = calcPrice({ input_tokens: 1000, output_tokens: 100, cache_read_tokens: 600 }, 'claude-sonnet-4-5');
  expect(await run({ model: 'claude-sonnet-4-5' })).toEqual({
    cost: listed.total_price,
    total: listed.total_price,
    limit: listed.model.context_window,
  });
  const own = await run({ model: 'mine', prices: { mine: { input: 10, output: 50, cachedInput: 1 } } });
  expect([own.cost, own.total]).toEqual([0.0096, expect.closeTo(listed.total_price + 0.0096, 9)]);
  expect(await run({ model: 'mine' })).toEqual({ cost: undefined, total: undefined, limit: 128_000 });
});

test("a fallback gets only the options that it takes, and the session's readers are told once", async () => {
  const server = await modelServer([call('look'), 'Done.']);
  const fallback = [{ provider: connect('anthropic', server), model: 'claude-sonnet-5-5' }];
  const { agent, events } = scripted(() => ({ error: { status: 529 } }), { fallback, tools, temperature: 0 });
  expect(await agent.send('go').final).toMatchObject({ ok: true, response: 'Done.' });
  expect(server.requests.map(({ body }) => body.temperature)).toEqual([undefined, undefined]);
  expect(events.filter(({ type }) => type === 'notice')).toMatchObject([
    { message: expect.stringContaining('temperature') },
  ]);
});
