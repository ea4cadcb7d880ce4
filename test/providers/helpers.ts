import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { anthropic, codex, google, openai, openaiCompatible } from 'longhaul';
import { startModelServer } from 'longhaul/testing';
import { onTestFinished } from 'vitest';
import { textOf } from '../../src/core/messages.js';
import { ReplyBuilder } from '../../src/core/reply.js';

export const user = (content) => ({ role: 'user', content });

/** Makes one request and folds the stream as the model activity does. */
export async function ask(provider, fields = {}, onEvent = (_event) => {}) {
  const signal = new AbortController().signal;
  const request = { model: 'test-model', messages: [user('Hi')], tools: [], signal, ...fields };
  const builder = new ReplyBuilder('reply');
  const events = [];
  for await (const event of provider.stream(request)) {
    events.push(event);
    builder.add(event);
    onEvent(event);
  }
  const { content } = builder.finish();
  const finish = events.find((event) => event.type === 'finish');
  const origin = { provider: provider.name, model: request.model };
  const message = { role: 'assistant', id: 'reply', ...origin, content, finishReason: finish?.reason };
  return { events, finish, content, message, text: textOf(content) };
}

export const assistant = (content, fields = {}) => ({ role: 'assistant', id: 'a', content, ...fields });
export const text = (value) => ({ type: 'text', text: value });
export const call = (id, fields = {}) => ({ type: 'tool-call', id, name: 'look', parameters: {}, ...fields });
export const results = (...items) => ({
  role: 'tool',
  id: 't',
  content: items.map((item) => ({ name: 'look', content: 'ok', ...(typeof item === 'string' ? { id: item } : item) })),
});
export const tools = [{ name: 'look', description: 'Looks', inputSchema: { type: 'object', properties: {} } }];

/** A model server that closes with the test. */
export async function modelServer(script, options = {}) {
  const server = await startModelServer(script, options);
  onTestFinished(() => server.close());
  return server;
}

/** A server for what no script can say. `bodies` holds the requests. */
export async function rawServer(respond) {
  const bodies = [];
  const server = createServer((request, response) => {
    if (request.method === 'GET') return void response.writeHead(404).end();
    void json(request).then((body) => respond(response, bodies.push(body)));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  return { url: `http://127.0.0.1:${server.address().port}`, bodies };
}

export const SSE = { 'content-type': 'text/event-stream' };
export const frame = (event) => `${event?.type ? `event: ${event.type}\n` : ''}data: ${JSON.stringify(event)}\n\n`;
export const replay = (events) => rawServer((response) => response.writeHead(200, SSE).end(events.map(frame).join('')));

export const PROVIDERS = { anthropic, openaiCompatible, openai, google, codex };
export const connect = (name, server, apiKey = 'test-key-1234') => PROVIDERS[name]({ baseURL: server.url, apiKey });

export const noticesIn = (events) => events.filter(({ type }) => type === 'notice').map(({ message }) => message);

/** What a provider sends for a request, and what it says of the changes. */
export async function sentFor(name, fields) {
  const server = await modelServer(['ok']);
  const { events } = await ask(connect(name, server), fields);
  return { body: server.requests[0].body, notices: noticesIn(events) };
}
