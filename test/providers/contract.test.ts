import { scriptedProvider } from 'longhaul/testing';
import { describe, expect, test } from 'vitest';
import { ask, connect, frame, modelServer, PROVIDERS, rawServer, results, SSE, tools, user } from './helpers.js';

const deltas = (events) => events.filter((event) => event.type === 'text').flatMap((event) => event.delta || []);

describe.each(['scripted', ...Object.keys(PROVIDERS)])('one script through %s', (name) => {
  const playing = async (script) =>
    name === 'scripted' ? scriptedProvider(script) : connect(name, await modelServer(script));

  test('a stateless script drives a tool loop with reasoning', async () => {
    const seen = [];
    const provider = await playing(({ messages, system, tools, model }) => {
      seen.push({ system, tools, model });
      const last = messages.at(-1);
      if (last.role === 'tool') return last.content.map((result) => `${result.name}=${result.content}`).join(' ');
      const toolCalls = [{ name: 'look', input: { at: last.content } }, { name: 'look' }];
      return { thinking: 'Let me see.', text: 'Looking.', toolCalls };
    });
    const first = await ask(provider, { tools, system: 'Be brief.' });
    expect(first.finish.reason).toBe('tool_use');
    expect(first.content).toMatchObject([
      { type: 'thinking', [['openai', 'codex'].includes(name) ? 'summary' : 'text']: 'Let me see.' },
      { type: 'text', text: 'Looking.' },
      { type: 'tool-call', name: 'look', parameters: { at: 'Hi' } },
      { type: 'tool-call', name: 'look', parameters: {} },
    ]);
    const answers = results(first.content[2].id, { id: first.content[3].id, content: 'fine' });
    const second = await ask(provider, { tools, messages: [user('Hi'), first.message, answers] });
    expect(deltas(second.events)).toEqual(['look=ok ', 'look=fine']);
    expect(seen[0]).toEqual({ system: 'Be brief.', tools, model: 'test-model' });
  });

  const hasPauses = !['openai', 'codex', 'google'].includes(name);
  test.each([
    'end_turn',
    'refusal',
    'max_tokens',
    'error',
    ...(hasPauses ? ['pause_turn', 'context_window_exceeded'] : []),
  ])('reports %s, with usage in one meaning', async (stopReason) => {
    const usage = { in: 100, out: 20, cachedIn: 60, ...(name !== 'google' && { cacheWriteIn: 30 }), reasoningOut: 5 };
    const { events } = await ask(await playing([{ text: 'a', stopReason, usage }]));
    expect(events.at(-1)).toMatchObject({ type: 'finish', reason: stopReason, usage });
  });

  // Gemini sends arguments as objects.
  test.skipIf(name === 'google')('broken arguments arrive as written', async () => {
    const { content } = await ask(await playing([{ toolCalls: [{ name: 'look', rawArguments: '{"a": 1' }] }]));
    expect(content).toMatchObject([{ unparsedArguments: '{"a": 1' }]);
  });

  test.each([
    [{ status: 429 }, 'rate_limit'],
    [{ status: 429, message: 'Please reduce the length: tokens per minute' }, 'rate_limit'],
    [{ status: 429, code: 'insufficient_quota' }, 'quota'],
    [{ status: 429, code: 'workspace_spend_limit_reached' }, 'quota'],
    [{ status: 529 }, 'overloaded'],
    [{ status: 500 }, 'server_error'],
    [{ status: 401 }, 'auth'],
    [{ status: 404 }, 'invalid_request'],
    [{ status: 400, message: 'prompt is too long' }, 'context_overflow'],
  ])('%j is %s, before or in the stream, and is not retried', async (error, code) => {
    const provider = await playing([{ error }, { text: 'so far', error }, 'untouched']);
    await expect(ask(provider)).rejects.toMatchObject({ name: 'ProviderError', code, status: error.status });
    await expect(ask(provider)).rejects.toMatchObject({ code });
    expect((await ask(provider)).text).toBe('untouched');
  });

  test('passes on the delay that was asked for', async () => {
    const provider = await playing([{ error: { status: 429, retryAfterMs: 1500 } }]);
    await expect(ask(provider)).rejects.toMatchObject({ retryAfterMs: 1500, retryable: true });
  });

  test('a cut stream never finishes', async () => {
    const events = [];
    await ask(await playing([{ text: 'half', cut: true }]), {}, (event) => events.push(event)).catch(() => {});
    expect(deltas(events)).toEqual(['half']);
    expect(events.filter((event) => event.type === 'finish')).toEqual([]);
  });

  test.each([{ stall: true }, { wait: new Promise(() => {}) }, { delayMs: 50_000 }])(
    'an abort throws its reason during %j',
    async (silence) => {
      const controller = new AbortController();
      const reason = new Error('stop');
      const provider = await playing([{ text: ['a', 'b'], ...silence }]);
      const abort = (event) => event.delta === 'a' && setImmediate(() => controller.abort(reason));
      await expect(ask(provider, { signal: controller.signal }, abort)).rejects.toBe(reason);
    },
  );

  test('wait releases the calls once the text has been read', async () => {
    let release;
    const wait = new Promise((resolve) => (release = resolve));
    const provider = await playing([{ text: 'a', wait, toolCalls: [{ name: 'look' }] }]);
    const { finish } = await ask(provider, {}, (event) => event.delta === 'a' && release());
    expect(finish.reason).toBe('tool_use');
  });

  test.each([
    [[], /script ran out/],
    [() => Promise.reject(new Error('oops')), /script threw: oops/],
    [() => undefined, /no string or object/],
  ])('a faulty script is a final error: %#', async (script, message) => {
    const failure = { retryable: false, message: expect.stringMatching(message) };
    await expect(ask(await playing(script))).rejects.toMatchObject(failure);
  });
});

describe.each(Object.keys(PROVIDERS))('%s on the wire', (name) => {
  test.each(['/', '/v1', '/v1/'])('takes a base URL that ends in %s', async (suffix) => {
    const server = await modelServer(['a']);
    await ask(connect(name, { url: server.url + suffix }));
    expect(server.requests[0].path).toMatch(
      /^(\/v1\/messages|(\/v1)?\/(chat\/completions|responses)|\/v1beta\/models\/test-model:streamGenerateContent)$/,
    );
  });

  test('a key that the API echoes is hidden', async () => {
    const server = await modelServer(['a'], { apiKey: 'right-key' });
    const error = await ask(connect(name, server, 'sk-wrong-secret')).catch((thrown) => thrown);
    expect(server.rejections[0]).toContain('sk-wrong-secret');
    expect(error.code).toBe('auth');
    expect(error.message).toMatch(
      /^The API at .* refused the credentials \(401\): .*\[redacted\]\. Check (the apiKey|your login)/,
    );
  });

  test('a prompt above the window is an overflow, and uses up no reply', async () => {
    const provider = connect(name, await modelServer(['fits'], { contextWindow: 200 }));
    await expect(ask(provider, { messages: [user('x'.repeat(600))] })).rejects.toHaveProperty(
      'code',
      'context_overflow',
    );
    expect((await ask(provider)).text).toBe('fits');
  });

  test('an abort before the headers closes the connection', async () => {
    const controller = new AbortController();
    const server = await modelServer(() => (controller.abort('stop'), { stall: true }));
    await expect(ask(connect(name, server), { signal: controller.signal })).rejects.toBe('stop');
    await server.requests[0].closed;
  });

  test('a reader that leaves closes the connection', async () => {
    const server = await modelServer([{ text: 'a', stall: true }]);
    const leave = () => expect.unreachable('leaving');
    await expect(ask(connect(name, server), {}, leave)).rejects.toThrow('leaving');
    await server.requests[0].closed;
  });

  test('keep-alive frames, which the SDK hides, are pings', async () => {
    let open;
    const keepAlive = () => open.write(name === 'anthropic' ? frame({ type: 'ping' }) : ': working\n\n');
    const server = await rawServer((response) => {
      open = response.writeHead(200, SSE);
      keepAlive();
    });
    const types = [];
    const next = (event) => (types.push(event.type) < 3 ? setImmediate(keepAlive) : open.end());
    await expect(ask(connect(name, server), {}, next)).rejects.toHaveProperty('code', 'cut_stream');
    expect(types).toEqual(['ping', 'ping', 'ping']);
  });

  const tooLong = JSON.stringify({ object: 'error', message: 'The maximum context length is 8 tokens' });
  test.each([
    ['a reset', 'connection', (out) => out.destroy()],
    ['a reset in mid-stream', 'connection', (out) => out.writeHead(200, SSE).write(':\n\n', () => out.destroy())],
    ['a web page', 'cut_stream', (out) => out.end('<html>\n</html>')],
    ['a broken event', 'cut_stream', (out) => out.writeHead(200, SSE).end('event: message_start\ndata: {"a\n\n')],
    ["a proxy's error page", 'server_error', (out) => out.writeHead(502).end('<html>\nBad gateway\n</html>')],
    ['an error in another shape', 'context_overflow', (out) => out.writeHead(400).end(tooLong)],
  ])('%s is %s, in one line', async (_what, code, respond) => {
    const server = await rawServer(respond);
    await expect(ask(connect(name, server))).rejects.toMatchObject({ code, message: expect.stringMatching(/^.+$/) });
    expect(server.bodies).toHaveLength(1);
  });

  test('reads retry-after in seconds', async () => {
    const server = await rawServer((response) => response.writeHead(429, { 'retry-after': '120' }).end());
    await expect(ask(connect(name, server))).rejects.toHaveProperty('retryAfterMs', 120_000);
  });
});
