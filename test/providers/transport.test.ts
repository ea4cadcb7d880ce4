import { createServer } from 'node:http';
import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { describe, expect, test, vi } from 'vitest';
import { Bill, Charge } from '../../src/activities/bill.js';
import { EventStreamDecoder } from '../../src/providers/event-stream.js';
import { listen } from '../support/forward-proxy.js';
import { gate } from '../support/harness.js';
import {
  ask,
  assistant,
  call,
  connect,
  frame,
  PROVIDERS,
  rawServer,
  results,
  SSE,
  text,
  tools,
  user,
} from './helpers.js';

const chunk = (content, finish_reason = null) => frame({ choices: [{ index: 0, delta: { content }, finish_reason }] });
const answer = chunk('Hello', 'stop');

function freeze(value) {
  if (typeof value === 'object' && value !== null) Object.values(Object.freeze(value)).forEach(freeze);
  return value;
}

describe.each(Object.keys(PROVIDERS))('%s', (name) => {
  /** Resolves to a function that gives the body of a request. */
  async function recorder() {
    const server = await rawServer((response) => response.writeHead(400).end());
    const provider = connect(name, server);
    return async (fields) => {
      await expect(ask(provider, { tools, ...fields })).rejects.toHaveProperty('status', 400);
      return JSON.stringify(server.bodies.at(-1));
    };
  }

  test('writes a committed message and a schema as JSON once, however often it sends them', async () => {
    const bodyOf = await recorder();
    const toJSON = vi.fn(() => 'counted');
    const messages = freeze([user('Hi'), assistant([call('a', { parameters: { n: { toJSON } } })]), results('a')]);
    const inputSchema = { type: 'object', properties: {}, default: { toJSON } };
    // Gemini's tools are all one item.
    const offered = () => (name === 'google' ? [] : [{ ...tools[0], inputSchema }]);
    await bodyOf({ messages, tools: offered() });
    toJSON.mockClear();
    expect(await bodyOf({ messages: [...messages, user('More')], tools: offered() })).toContain('counted');
    expect(toJSON).not.toHaveBeenCalled();
  });

  test('sends a committed message as if for the first time, whatever now comes before it and whichever model reads it', async () => {
    const bodyOf = await recorder();
    const own = { provider: connect(name, { url: 'http://127.0.0.1' }).name, model: 'test-model' };
    const thinking = { type: 'thinking', text: 'Hm', continuity: { signature: 'S', echo: true } };
    const pool = freeze([
      user('Half a pair: \ud83d'),
      assistant([thinking, call('a', { continuity: { id: 'own' } })], own),
      assistant([text('Again'), call('a', { name: 'other' }), call('not valid!')]),
      results('a'),
      results('a', 'not valid!'),
    ]);
    const conversations = fc.array(fc.constantFrom(...pool), { minLength: 1 });
    const models = fc.constantFrom('test-model', 'mistral-large', 'claude-sonnet-5-5', 'deepseek-chat');
    const property = fc.asyncProperty(conversations, models, async (messages, model) => {
      expect(await bodyOf({ messages, model })).toBe(await bodyOf({ messages: structuredClone(messages), model }));
    });
    await fc.assert(property, { numRuns: 40 });
  });

  test('sees a change to a message that is not frozen', async () => {
    const bodyOf = await recorder();
    const message = user('Before');
    await bodyOf({ messages: [message] });
    message.content = 'After';
    expect(await bodyOf({ messages: [message] })).toContain('After');
  });
});

test('frames are read the same wherever the bytes are cut, and whatever ends their lines', () => {
  const api = { read: (delta) => [{ type: 'text', delta }], end: () => [] };
  const property = fc.property(fc.constantFrom('\n', '\r\n', '\r'), fc.integer({ min: 1, max: 60 }), (end, size) => {
    const bytes = Buffer.from('\uFEFFdata: é🙂\n\n: alive\n\ndata: a\ndata: b\n\n'.replaceAll('\n', end));
    const decoder = new EventStreamDecoder(({ data }) => data, api);
    const events = [];
    for (let at = 0; at < bytes.length; at += size) events.push(...decoder.read(bytes.subarray(at, at + size)));
    expect([...events, ...decoder.end()].map(({ delta }) => delta)).toEqual(['é🙂', 'a\nb']);
  });
  fc.assert(property);
});

test("a request does not pay for Node's fetch", async () => {
  let headers;
  const server = await rawServer((response) => {
    headers = response.req.headers;
    response.writeHead(200, SSE).end(answer);
  });
  await ask(connect('openaiCompatible', server));
  expect(headers).not.toHaveProperty('sec-fetch-mode');
});

test('a reply that is compressed unasked is read', async () => {
  const gzipped = { ...SSE, 'content-encoding': 'gzip' };
  const server = await rawServer((response) => response.writeHead(200, gzipped).end(gzipSync(answer)));
  expect((await ask(connect('openaiCompatible', server))).text).toBe('Hello');
});

test('a redirect is followed, and the key stays with its own host', async () => {
  let authorization;
  const target = await rawServer((response) => {
    authorization = response.req.headers.authorization;
    response.writeHead(200, SSE).end(answer);
  });
  const first = await rawServer((response) => response.writeHead(307, { location: target.url }).end());
  expect((await ask(connect('openaiCompatible', first))).text).toBe('Hello');
  expect(authorization).toBeUndefined();
});

test('a reader that leaves early closes the connection', async () => {
  const closed = gate();
  const port = await listen(
    createServer(({ method }, response) => {
      if (method === 'GET') return void response.writeHead(404).end();
      response.on('close', closed.open).writeHead(200, SSE).write(chunk('Hel'));
    }),
  );
  const request = { model: 'm', messages: [user('Hi')], tools: [], signal: new AbortController().signal };
  for await (const _event of connect('openaiCompatible', { url: `http://127.0.0.1:${port}` }).stream(request)) break;
  await closed.opened;
});

test('the bill of a request under way is what it would cost if it ended now', () => {
  const charge = new Charge({ vendor: 'anthropic' }, { model: 'claude-sonnet-4-5', messages: [user('Hi')], tools: [] });
  const bill = new Bill(() => {});
  bill.open(charge);
  const longPrompt = { type: 'usage', usage: { in: 300_000, cachedIn: 1000, out: 1 } };
  const words = { type: 'text', delta: 'word '.repeat(1000) };
  for (const event of [words, longPrompt, words]) {
    charge.count(event);
    expect(bill.total.cost).toBeCloseTo(charge.usage.cost, 10);
  }
});
