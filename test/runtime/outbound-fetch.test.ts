import { createServer } from 'node:http';
import { openaiCompatible } from 'longhaul';
import { getGlobalDispatcher, MockAgent, setGlobalDispatcher } from 'undici';
import { expect, onTestFinished, test, vi } from 'vitest';
import { ask, frame, SSE } from '../providers/helpers.js';
import { forwardProxy, listen } from '../support/forward-proxy.js';
import { gate, startProgram } from '../support/harness.js';

const answer = frame({ choices: [{ index: 0, delta: { content: 'Hello' }, finish_reason: 'stop' }] });

test.each([
  ['directly', false],
  ['through a proxy', true],
])("a model that is reached %s may be silent for longer than fetch's five minutes", async (_route, isProxied) => {
  const silence = gate();
  let waiting = 0;
  const port = await listen(
    createServer(({ url, method }, response) => {
      if (method === 'GET' && !url!.endsWith('/control')) return void response.writeHead(404).end();
      waiting++;
      if (url!.startsWith('/after')) response.writeHead(200, SSE).write(': thinking\n\n');
      void silence.opened.then(() => response.end(answer));
    }),
  );
  const proxy = await forwardProxy({ 'model.test:80': port });
  const program = startProgram(
    `import { openaiCompatible } from 'longhaul';
     // fetch measures its limits by counting ticks of 499 ms. Once all requests are waiting, each tick takes 1 ms.
     const { setTimeout } = globalThis;
     let hurried = false;
     globalThis.setTimeout = (tick, ms, ...args) => {
       if (ms !== 499) return setTimeout(tick, ms, ...args);
       const timer = { unref() {}, refresh: () => setTimeout(tick, hurried ? 1 : ms).unref() };
       timer.refresh();
       return timer;
     };
     async function ask(baseURL) {
       const request = { model: 'm', messages: [{ role: 'user', content: 'Hi' }], tools: [] };
       const events = openaiCompatible({ baseURL }).stream({ ...request, signal: new AbortController().signal });
       for await (const { type } of events) if (type === 'finish') return 'answered';
     }
     // One is silent before its headers, and one after them.
     const asked = ['before', 'after'].map((path) => ask('http://${isProxied ? 'model.test' : `127.0.0.1:${port}`}/' + path));
     const answers = Promise.all(asked.map((asking) => asking.catch((error) => error.message)));
     await new Promise((resolve) => process.stdin.on('end', resolve).resume());
     hurried = true;
     // Once a plain fetch that began later is cut, more than five minutes have passed for the others.
     const control = ${isProxied ? "(await import('undici')).fetch" : 'fetch'};
     await control('http://127.0.0.1:${port}/control').catch((error) => console.log(error.cause.code));
     console.log((await answers).join());`,
    isProxied ? { http_proxy: proxy.url } : {},
  );
  await expect.poll(() => waiting).toBe(2);
  program.child.stdin.end();
  await program.printed('UND_ERR_HEADERS_TIMEOUT');
  silence.open();
  expect((await program.exited).stdout).toContain('answered,answered');
});

test("a program's own dispatcher gets the model's requests", async () => {
  const [before, mock] = [getGlobalDispatcher(), new MockAgent()];
  onTestFinished(() => setGlobalDispatcher(before));
  mock.disableNetConnect();
  mock
    .get('http://model.test')
    .intercept({ method: 'POST', path: '/chat/completions', body: /"Hi"/ })
    .reply(200, answer, { headers: SSE });
  setGlobalDispatcher(mock);
  expect((await ask(openaiCompatible({ baseURL: 'http://model.test' }))).text).toBe('Hello');
});

test("a program's own fetch gets the model's requests", async () => {
  onTestFinished(() => void vi.unstubAllGlobals());
  vi.stubGlobal('fetch', async () => new Response(answer, { headers: SSE }));
  expect((await ask(openaiCompatible({ baseURL: 'http://model.test' }))).text).toBe('Hello');
});
