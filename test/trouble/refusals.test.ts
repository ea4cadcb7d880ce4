import { anthropic, MCP, openaiCompatible, promptCompactor, ProviderError } from 'longhaul';
import { scriptedProvider } from 'longhaul/testing';
import sharp from 'sharp';
import { expect, onTestFinished, test } from 'vitest';
import { z } from 'zod';
import { modelServer } from '../providers/helpers.js';
import { call, scripted, simpleTool } from '../support/harness.js';
import { has, isSummaryRequest, link, noticesOf, refuse } from './refusing.js';

const imagesOf = ({ body }) =>
  body.messages
    .flatMap(({ content }) => content)
    .flatMap((block) => (block.type === 'tool_result' ? block.content : block))
    .filter(({ type }) => type === 'image');

test('21 tall screenshots, and one of 9,000 pixels, reach the model within its limits and stay whole in the store', async () => {
  const screenshot = async (width, height) => {
    const bytes = await sharp({ create: { width, height, channels: 3, background: 'teal' } })
      .png()
      .toBuffer();
    const source = { type: 'base64', data: bytes.toString('base64') };
    return { type: 'file', file: { kind: 'image', name: `${height}.png`, mimeType: 'image/png', source } };
  };
  const [tallest, tall] = [await screenshot(1280, 9000), await screenshot(1200, 2600)];
  const server = await modelServer(async () => {
    const images = imagesOf(server.requests.at(-1));
    const sizes = await Promise.all(images.map(({ source }) => sharp(Buffer.from(source.data, 'base64')).metadata()));
    const longest = Math.max(...sizes.map(({ height }) => height));
    return longest > (images.length > 20 ? 2000 : 8000) ? refuse() : `${images.length} of up to ${longest}`;
  });
  const { agent, events } = scripted([], { provider: anthropic({ baseURL: server.url, apiKey: 'key' }) });
  expect((await agent.send([tallest]).final).response).toBe('1 of up to 8000');
  expect((await agent.send(Array(21).fill(tall)).final).response).toBe('22 of up to 2000');
  await agent.send('Again.').final;
  expect([server.requestCount, agent.messages[0].content]).toEqual([3, [tallest]]);
  // Each change is told once, though every request has it.
  const told = noticesOf(events, 'adapted').map(({ message }) => message);
  expect(told).toEqual([...new Set(told)]);
  expect(told[0]).toMatch(/"9000.png" was scaled from 1280x9000 to 1138x8000/);
});

test('the one file that is refused becomes a note, once, and the others and the archive stay', async () => {
  const look = simpleTool('look', () => ['a', 'dead', 'b'].map(link));
  const { agent, provider, events } = scripted(
    ({ messages }) =>
      has(messages, 'files.test/dead') ? refuse() : messages.at(-1).content === 'Look.' ? call('look') : 'Seen.',
    { tools: [look] },
  );
  expect((await agent.send('Look.').final).response).toBe('Seen.');
  expect(provider.requests.at(-1).messages[2].content[0].content).toEqual([
    link('a'),
    { type: 'text', text: expect.stringMatching(/"dead" was left out.*refused/) },
    link('b'),
  ]);
  expect(noticesOf(events, 'repaired')).toMatchObject([
    { message: expect.stringContaining('"dead" is replaced by a note'), cause: expect.stringContaining('E4711') },
  ]);

  const before = provider.requestCount;
  expect((await agent.send('And now?').final).response).toBe('Seen.');
  expect([provider.requestCount - before, has(agent.messages, 'files.test/dead')]).toEqual([1, true]);
});

test('where only the number of files is refused, the oldest go', async () => {
  const countOf = ({ messages }) => JSON.stringify(messages).split('files.test').length - 1;
  const { agent, provider } = scripted((request) => (countOf(request) > 3 ? refuse() : 'Seen.'));
  for (const name of 'abcde') expect((await agent.send([link(name)]).final).ok).toBe(true);
  expect(JSON.stringify(provider.requests.at(-1).messages).match(/(?<=files.test\/)\w/g)).toEqual(['c', 'd', 'e']);
});

test('a tool that is refused gets a simpler schema or is left out by name, and the other tools stay', async () => {
  const inputSchema = { type: 'object', properties: { id: { type: 'string', contentEncoding: 'exotic' } } };
  const tools = [
    simpleTool('plain', () => 'ok'),
    simpleTool('exotic', ({ id }) => `found ${id}`, { inputSchema, schema: z.object({ id: z.string() }) }),
    simpleTool('cursed', () => 'ok'),
  ];
  const isRefused = ({ name, inputSchema: schema }) => name === 'cursed' || has(schema, 'exotic');
  const { agent, provider, events } = scripted(
    ({ tools: given, messages }) =>
      given.some(isRefused)
        ? refuse()
        : messages.length === 1
          ? call('exotic', { id: '7' })
          : messages[2].content[0].content,
    { tools },
  );
  expect((await agent.send('Say hello.').final).response).toBe('found 7');
  const { tools: sent, system } = provider.requests.at(-1);
  expect([sent.map(({ name }) => name), system]).toEqual([['plain', 'exotic'], expect.stringContaining('cursed')]);
  expect(noticesOf(events, 'repaired')[0].message).toMatch(/"cursed" is left out.*"exotic" has a simpler schema/);
});

test('an MCP server with more tools than the provider takes loses its last ones, and the agent keeps its own', async () => {
  const everything = new MCP({ transport: 'stdio', command: 'node_modules/.bin/mcp-server-everything', name: 'e' });
  onTestFinished(() => everything.close());
  const config = { tools: [simpleTool('own', () => 'ok')], mcps: [everything] };
  const { agent } = scripted(
    ({ tools }) => (tools.length > 5 ? refuse() : tools.map(({ name }) => name).join()),
    config,
  );
  expect((await agent.send('Hello?').final).response).toMatch(/^own(,e_[\w-]+){4}$/);
});

test.each([{}, { compaction: promptCompactor() }])(
  'an overflow in words that nobody knows is compacted (%#)',
  async (config) => {
    const { agent } = scripted((request) => {
      if (JSON.stringify(request.messages).length > 12_000) return refuse('Die Eingabe ist zu lang.');
      return isSummaryRequest(request) ? 'The gist.' : 'Noted.';
    }, config);
    for (let turn = 0; turn < 8; turn++)
      expect((await agent.send(`${turn} ${'word '.repeat(800)}`).final).response).toBe('Noted.');
    expect(has(agent.messages, 'The gist.')).toBe(true);
  },
);

test.each(['temperature is not supported', "max_tokens exceeds the model's maximum context length"])(
  'a bad option costs no history, file or tool: %s',
  async (wording) => {
    const inner = scriptedProvider((request) => (isSummaryRequest(request) ? 'The gist.' : 'Noted.'));
    const provider = {
      stream(request) {
        if (request.temperature === undefined) return inner.stream(request);
        throw new ProviderError(wording.includes('context') ? 'context_overflow' : 'invalid_request', wording, {
          status: 400,
        });
      },
    };
    const { agent } = scripted([], {
      provider,
      tools: [simpleTool('work', () => 'ok')],
      compaction: promptCompactor(),
    });
    await agent.send([link('a'), { type: 'text', text: 'word '.repeat(2000) }]).final;
    const before = agent.messages;
    expect((await agent.send('Hot.', { temperature: 9 }).final).error.message).toContain(wording);
    expect((await agent.send('Plain.').final).ok).toBe(true);
    const { messages, tools } = inner.requests.at(-1);
    expect([messages.slice(0, 2), tools.length]).toEqual([before, 1]);
  },
);

test('a model that takes no tools at all fails the turn, and is not left to answer without them', async () => {
  const { agent } = scripted(({ tools }) => (tools.length ? refuse('does not support tools') : 'I have paid.'), {
    tools: [simpleTool('pay', () => 'Paid.')],
  });
  expect((await agent.send('Pay.').final).error.message).toContain('does not support tools');
});

test('a message that is itself refused fails its own turn and no other', async () => {
  const { agent, provider } = scripted(({ messages }) => (has(messages, 'taboo') ? refuse() : 'Noted.'));
  await agent.send('First.').final;
  expect((await agent.send('A taboo.').final).error.code).toBe('invalid_request');
  expect((await agent.send('Third.').final).response).toBe('Noted.');
  expect(provider.requests.at(-1).messages.map(({ content }) => content[0].text ?? content)).toEqual([
    'First.',
    'Noted.',
    expect.stringContaining('left out'),
    'Third.',
  ]);
});

test('a refusal that passes by itself changes nothing', async () => {
  const { agent, provider, events } = scripted((_request, index) => (index === 1 ? refuse() : 'Noted.'));
  await agent.send([link('a')]).final;
  expect((await agent.send('Next.').final).ok).toBe(true);
  expect([provider.requests.at(-1).messages, noticesOf(events, 'repaired')]).toEqual([agent.messages.slice(0, 3), []]);
});

test('what a fallback refuses is repaired for it alone', async () => {
  let isDown = true;
  const textOnly = scriptedProvider(({ messages }) => (has(messages, 'files.test') ? refuse() : 'From the fallback.'));
  const { agent, provider } = scripted(
    () => (isDown ? { error: { status: 529, retryAfterMs: 1 } } : 'From the first.'),
    {
      fallback: [{ provider: textOnly, model: 'text-only' }],
    },
  );
  expect((await agent.send([link('a')]).final).response).toBe('From the fallback.');
  isDown = false;
  expect((await agent.send('Next.').final).response).toBe('From the first.');
  expect(has(provider.requests.at(-1).messages, 'files.test')).toBe(true);
});

test.each([anthropic, openaiCompatible])(
  'a reply of %o that promises a call and holds none is asked for again',
  async (provider) => {
    const server = await modelServer([{ stopReason: 'tool_use' }, 'The whole answer.']);
    const { agent } = scripted([], { provider: provider({ baseURL: server.url, apiKey: 'key' }) });
    expect((await agent.send('Work.').final).response).toBe('The whole answer.');
  },
);
