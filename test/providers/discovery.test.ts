// Ollama and llama.cpp themselves are run by test/real-servers. These servers play what their docs and others' describe.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { anthropic, openai, openaiCompatible } from 'longhaul';
import { expect, onTestFinished, test } from 'vitest';
import { ask, connect, frame, modelServer, SSE, user } from './helpers.js';

const signal = new AbortController().signal;

/** Answers each path in `pages` with its JSON or status, and a chat request with a reply that was billed `usage`. */
async function serverWith(pages, usage = {}) {
  const asked = [];
  const server = createServer((request, response) => {
    const [path] = request.url.split('?');
    asked.push(path);
    if (path === '/v1/chat/completions') {
      const reply = { choices: [{ delta: { content: 'ok' }, finish_reason: 'stop' }], usage };
      return void response.writeHead(200, SSE).end(frame(reply));
    }
    const page = pages[path] ?? 404;
    if (typeof page === 'number') response.writeHead(page).end();
    else response.writeHead(200, { 'content-type': 'application/json' }).end(JSON.stringify(page));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  return { url: `http://127.0.0.1:${server.address().port}/v1`, asked };
}

const vllm = (window) => ({
  '/v1/models': {
    data: [
      { id: 'other', max_model_len: 9 },
      { id: 'test-model', max_model_len: window },
    ],
  },
});
const ollama = { '/api/ps': { models: [{ name: 'test-model:latest', context_length: 4096 }] } };

test.each([
  ['vLLM', vllm(4096)],
  [
    'LM Studio',
    { '/api/v0/models': { data: [{ id: 'test-model', max_context_length: 131_072, loaded_context_length: 4096 }] } },
  ],
  ['llama.cpp', { '/props': { default_generation_settings: { n_ctx: 4096 } } }],
  ['Ollama', ollama],
])('the window that %s tells is asked for once, whichever provider asks', async (_server, pages) => {
  const server = await serverWith(pages);
  expect(await connect('openaiCompatible', server).contextWindow('test-model', signal)).toBe(4096);
  server.asked.length = 0;
  for (const name of ['openaiCompatible', 'openai', 'anthropic']) {
    expect(await connect(name, server).contextWindow('test-model', signal)).toBe(4096);
  }
  expect(server.asked).toEqual([]);
});

test('a server that was still starting is asked again', async () => {
  const pages = { '/api/ps': 503, '/props': 503, '/api/v0/models': 503, '/v1/models': 503 };
  const provider = connect('openaiCompatible', await serverWith(pages));
  expect(await provider.contextWindow('test-model', signal)).toBeUndefined();
  Object.assign(pages, vllm(4096));
  expect(await provider.contextWindow('test-model', signal)).toBe(4096);
});

test('there is no window and no error for a bad setting, an abort or an answer of another shape', async () => {
  const odd = await serverWith({
    '/api/ps': [1],
    '/props': { default_generation_settings: { n_ctx: 'x' } },
    '/v1/models': { data: [null] },
  });
  const aborted = connect('openai', await serverWith(vllm(4096))).contextWindow('test-model', AbortSignal.abort());
  const others = [connect('openai', odd), anthropic({ baseURL: 'no url' })].map((provider) =>
    provider.contextWindow('m', signal),
  );
  expect(await Promise.all([aborted, ...others])).toEqual([undefined, undefined, undefined]);
});

test('the model server does not count the questions as requests', async () => {
  const server = await modelServer([]);
  for (const create of [anthropic, openai, openaiCompatible]) {
    expect(await create({ baseURL: server.url }).contextWindow(create.name, signal)).toBeUndefined();
  }
  expect(server).toMatchObject({ requestCount: 0, requests: [], rejections: [] });
});

test('a host that counts few tokens, or counts cached ones apart, is believed', async () => {
  const usage = { prompt_tokens: 3, completion_tokens: 1 };
  for (const pages of [{}, vllm(4096)]) {
    const provider = connect('openaiCompatible', await serverWith(pages, usage));
    expect((await ask(provider, { messages: [user(' '.repeat(50_000) + 'Hi')] })).text).toBe('ok');
  }
});

test('a reply that fills the window is an overflow, until the server is given a larger one', async () => {
  const pages = vllm(4096);
  const provider = connect('openaiCompatible', await serverWith(pages, { prompt_tokens: 4090, completion_tokens: 9 }));
  await expect(ask(provider)).rejects.toMatchObject({
    code: 'context_overflow',
    message: expect.stringContaining('4096'),
  });
  expect(await provider.contextWindow('test-model', signal)).toBe(4096);
  Object.assign(pages, vllm(8192));
  expect((await ask(provider)).text).toBe('ok');
});

test('an Ollama that will not show its prompt is held to the estimate', async () => {
  const provider = connect('openaiCompatible', await serverWith(ollama));
  expect((await ask(provider)).text).toBe('ok');
  await expect(ask(provider, { messages: [user('word '.repeat(5000))] })).rejects.toHaveProperty(
    'code',
    'context_overflow',
  );
});
