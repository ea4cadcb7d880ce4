import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { serve } from '@hono/node-server';
import { connect } from 'longhaul/client';
import { createGateway } from 'longhaul/gateway';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { fleet, gate, runtime, scriptedConfig, temporal, until } from '../support/harness.js';

const BEARER = { authorization: 'Bearer right-token' };

/** Serves a gateway on loopback. `ask` sends the token unless given other headers. */
async function mount(client, options = {}) {
  const gateway = createGateway({ client, token: 'right-token', ...options });
  const server = serve({ fetch: gateway.fetch, port: 0, hostname: '127.0.0.1', overrideGlobalObjects: false });
  await once(server, 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  const url = `http://127.0.0.1:${server.address().port}`;
  const raw = (route, body?, { headers = BEARER, signal } = {}) => {
    const [method, path] = route.split(' ');
    return fetch(url + path, { method, headers, signal, body: typeof body === 'object' ? JSON.stringify(body) : body });
  };
  const ask = async (...args) => {
    const response = await raw(...args);
    const body = await response.json().catch(() => undefined);
    return { status: response.status, body, code: body?.error?.code, headers: response.headers };
  };
  return { gateway, url, raw, ask };
}

async function setUp(script = () => 'OK', options = {}) {
  const built = [];
  const config = scriptedConfig(script);
  const { client } = await fleet({ helper: ({ params }) => (built.push(params), config) });
  const id = randomUUID();
  const mounted = await mount(client, options);
  const at = `/v1/sessions/${id}`;
  const send = (fields, init?) =>
    mounted.ask(`POST ${at}/messages`, { agent: 'helper', message: 'Hi', ...fields }, init);
  return { ...mounted, client, built, id, at, send };
}

function withoutWorker() {
  const client = connect({ ...runtime, taskQueue: `test-${randomUUID()}` });
  onTestFinished(() => client.close());
  return client;
}

async function* framesOf(response) {
  let rest = '';
  for await (const text of response.body.pipeThrough(new TextDecoderStream())) {
    const frames = (rest + text).split('\n\n');
    rest = frames.pop();
    for (const frame of frames) {
      const [, id, data] = /^id: (\d+)\ndata: (.*)$/.exec(frame) ?? [];
      if (id) yield { id, event: JSON.parse(data) };
    }
  }
}

async function readUntil(response, isLast = (_event) => false) {
  const frames = [];
  for await (const frame of framesOf(response)) if (frames.push(frame) && isLast(frame.event)) break;
  return frames;
}

const heldReply = (held) => async () => (await held.pass(), 'Late');

describe('access', () => {
  test('a gateway cannot be made without a token or a hook, or with a wildcard origin', () => {
    vi.stubEnv('LONGHAUL_TOKEN', '');
    onTestFinished(() => void vi.unstubAllEnvs());
    const client = withoutWorker();
    expect(() => createGateway({ client })).toThrow('LONGHAUL_TOKEN');
    expect(() => createGateway({ client, token: ' ' })).toThrow('LONGHAUL_TOKEN');
    expect(() => createGateway({ client, token: 't', allowedOrigins: ['*'] })).toThrow('not an origin');
    expect(() => createGateway({ client, token: 't', limits: { streams: 0 } })).toThrow('positive integer');
  });

  test('every documented route but the health checks is refused before it says whether a session exists', async () => {
    const asked = new Set();
    const client = withoutWorker();
    const byToken = await mount(client, { basePath: '/api/' });
    const byHook = await mount(client, { basePath: 'api', authorize: ({ action }) => (asked.add(action), false) });
    const { body: document } = await byToken.ask('GET /api/openapi.json', undefined, { headers: {} });
    const user = { id: 'm', role: 'user', content: 'Hi', parts: [{ type: 'text', text: 'Hi' }] };
    const chat = { id: 's', threadId: 's', runId: 'r', messages: [user] };
    for (const [path, methods] of Object.entries(document.paths)) {
      for (const method of Object.keys(methods)) {
        const route = `${method.toUpperCase()} /api${path.replace(/[{}]/g, '')}`;
        const bodies = {
          messages: { message: 'Hi' },
          steer: { message: 'Hi' },
          approve: { id: 'a', approved: true },
          '{scheduleId}': { agent: 'a', message: 'Hi' },
        };
        const body = method === 'post' ? (path.includes('{agent}') ? chat : bodies[path.split('/').at(-1)]) : undefined;
        const wrong = { headers: { authorization: 'Bearer wrong-token' } };
        const statuses = [
          (await byToken.ask(route, body, wrong)).status,
          (await byHook.ask(route, body, wrong)).status,
        ];
        expect(statuses, route).toEqual(/^\/(health|ready)z$/.test(path) ? [200, 200] : [401, 403]);
      }
    }
    const actions = 'send read stop clear compact cancel close delete list metrics codec'.split(' ');
    expect([...asked]).toEqual(expect.arrayContaining(actions));
  });

  test("a customer gets the hook's agent and params, and cannot choose a tenant, define an agent or list", async () => {
    let answer;
    const { ask, send, built, at } = await setUp(undefined, { authorize: () => answer() });
    const customer = { headers: {} };
    answer = () => true;
    expect((await send({ params: { tenant: 'other' } }, customer)).status).toBe(403);
    expect((await send({ agent: { version: 1, provider: {} } }, customer)).status).toBe(403);
    const mistakes = [() => new Response(null, { status: 403 }), () => 'yes', () => ({ name: 'a user' }), () => {}];
    for (answer of [...mistakes, () => Promise.reject(new Error('no cookie'))])
      expect((await send({}, customer)).status).toBe(403);
    expect((await ask(`GET ${at}`)).status).toBe(404);

    answer = () => ({ agent: 'helper', params: { tenant: 'own' } });
    expect((await send({ agent: 'admin', params: { tenant: 'other' }, wait: true }, customer)).body.ok).toBe(true);
    expect(built).toEqual([{ tenant: 'own' }]);
    expect((await ask('GET /v1/sessions', undefined, customer)).status).toBe(403);
    answer = () => ({ params: { tenant: 'second' } });
    expect((await send({}, customer)).status).toBe(409);
  });

  test('a post from a page of another origin is refused unless that origin is allowed', async () => {
    const allowed = 'https://app.example.com';
    const { send, url, raw } = await setUp(undefined, { authorize: () => true, allowedOrigins: [allowed] });
    const statusFrom = async (headers) => (await send({}, { headers })).status;
    expect(await statusFrom({ origin: 'https://other.example' })).toBe(403);
    expect(await statusFrom({ origin: 'null' })).toBe(403);
    expect(await statusFrom({ 'sec-fetch-site': 'same-site' })).toBe(403);
    expect(await statusFrom({ origin: url })).toBe(202);
    expect(await statusFrom({ origin: allowed, 'sec-fetch-site': 'cross-site' })).toBe(202);

    const preflight = (origin) =>
      raw('OPTIONS /codec/decode', undefined, {
        headers: { origin, 'access-control-request-headers': 'authorization,x-namespace' },
      });
    expect(Object.fromEntries((await preflight(allowed)).headers)).toMatchObject({
      'access-control-allow-origin': allowed,
      'access-control-allow-credentials': 'true',
      'access-control-allow-headers': 'authorization,x-namespace',
    });
    expect((await preflight('https://other.example')).headers.has('access-control-allow-origin')).toBe(false);
  });
});

describe('sessions', () => {
  test('bad input and unknown sessions get errors that name the cause, and start nothing', async () => {
    const { ask, send, at, id } = await setUp(undefined, { limits: { bodyBytes: 1000 } });
    const bad = [{ replyTo: { workflowId: 'w', signal: 's' } }, { message: ' ' }, { timeout: 'soon' }, { wait: 1 }];
    for (const fields of bad) {
      const error = { message: expect.stringContaining(Object.keys(fields)[0]) };
      expect(await send(fields)).toMatchObject({ status: 400, body: { error } });
    }
    expect((await ask(`POST ${at}/messages`, '{')).status).toBe(400);
    expect((await ask(`GET ${at}/events?from=-1`)).status).toBe(400);
    expect((await ask('GET /v1/sessions?cursor=x')).status).toBe(400);
    expect((await send({ message: 'x'.repeat(1000) })).status).toBe(413);
    expect((await send({ agent: null })).code).toBe('SESSION_NOT_FOUND');
    for (const route of ['GET ', 'DELETE ', 'GET /events', 'GET /status', 'GET /snapshot', 'POST /compact'])
      expect((await ask(route.replace(' ', ` ${at}`))).code).toBe('SESSION_NOT_FOUND');
    await expect(temporal.workflow.getHandle(id).describe()).rejects.toThrow('not found');
  });

  test('a send with an id runs once, and its result can be fetched later', async () => {
    const held = gate();
    const { ask, send, at } = await setUp(heldReply(held));
    expect(await send({ id: 'one' })).toMatchObject({ status: 202, body: { id: 'one', offset: 0 } });
    await held.reached;
    await send({ id: 'two' });
    expect((await send({ id: 'two', message: 'Other' })).status).toBe(409);
    expect((await ask(`GET ${at}/messages/two`)).status).toBe(202);
    expect((await ask(`GET ${at}/messages/three`)).code).toBe('SEND_NOT_FOUND');
    expect((await ask(`GET ${at}/snapshot`)).status).toBe(200);
    expect((await ask(`POST ${at}/cancel`, { id: 'two' })).status).toBe(200);
    held.open();
    expect((await send({ id: 'one', wait: true })).body).toMatchObject({ ok: true, response: 'Late' });
    expect((await ask(`GET ${at}/messages/two?wait=true`)).body.error.kind).toBe('abort');
    expect((await ask(`POST ${at}/checkpoint`)).body.messages).toHaveLength(2);
    expect((await ask(`POST ${at}/close`)).status).toBe(200);
    await until(async () => (await ask(`GET ${at}`)).body.state === 'closed');
    expect((await ask(`POST ${at}/compact`)).status).toBe(200);
    expect((await send({ agent: null, wait: true })).body.ok).toBe(true);
  });

  test('the list pages through every session once, and deleting one ends its streams', async () => {
    const agent = randomUUID();
    const { ask, raw } = await mount((await fleet({ [agent]: scriptedConfig(() => 'OK') })).client);
    const ids = ['a/b', 'c d', 'é'].map((name) => name + randomUUID());
    const paths = ids.map((id) => `/v1/sessions/${encodeURIComponent(id)}`);
    await Promise.all(paths.map((at) => ask(`POST ${at}/messages`, { agent, message: 'Hi', wait: true })));
    const first = (await ask(`GET /v1/sessions?agent=${agent}&limit=2`)).body;
    const second = (await ask(`GET /v1/sessions?agent=${agent}&limit=2&cursor=${first.cursor}`)).body;
    const listed = [...first.sessions, ...second.sessions].map(({ sessionId }) => sessionId);
    expect(listed.sort((a, b) => a.localeCompare(b))).toEqual(ids);
    expect(second.cursor).toBeUndefined();

    const stream = await raw(`GET ${paths[0]}/events`);
    expect((await ask(`DELETE ${paths[0]}`)).status).toBe(204);
    await stream.text();
    expect((await ask(`GET ${paths[0]}`)).status).toBe(404);
  });

  test('a protocol route streams its own turn, and ends when the send never gets one', async () => {
    const held = gate();
    const { raw, ask, send, id, at } = await setUp((_, index) => (index ? 'Second' : heldReply(held)()));
    const chat = (name) =>
      raw('POST /v1/agents/helper/ag-ui', {
        threadId: id,
        runId: name,
        messages: [{ id: name, role: 'user', content: 'Hi' }],
      });
    await send({});
    await held.reached;
    const dropped = await chat('dropped');
    await ask(`POST ${at}/clear`);
    expect(await dropped.text()).toMatch(/RUN_FINISHED.*cancelled/);
    const second = await chat('second');
    held.open();
    const text = await second.text();
    expect(text).toMatch(/Second[^]*RUN_FINISHED/);
    expect(text).not.toContain('Late');
  });

  test('metrics and the codec answer the token, and an unreachable Temporal is a 503', async () => {
    const { raw, ask } = await mount(withoutWorker());
    expect(await (await raw('GET /metrics')).text()).toContain('# TYPE');
    expect((await ask('POST /codec/decode', { payloads: [] })).body).toEqual({ payloads: [] });
    expect((await ask('POST /codec/decode', { payloads: 1 })).status).toBe(400);

    const client = connect({ ...runtime, namespace: 'no-such-namespace' });
    onTestFinished(() => client.close());
    const broken = await mount(client);
    const ready = await broken.ask('GET /readyz', undefined, { headers: {} });
    expect(ready).toMatchObject({ status: 503, code: 'TEMPORAL_UNREACHABLE' });
    expect(ready.body.error.message).not.toContain(runtime.address);
    expect((await broken.ask('GET /v1/sessions/unknown/status')).body.error.message).toContain('no-such-namespace');
  });
});

describe('limits', () => {
  test('the queue limit holds under a burst with no worker, and a terminated workflow frees its places', async () => {
    const { ask } = await mount(withoutWorker(), { limits: { queueLength: 5 } });
    const sessionId = randomUUID();
    const send = (id) => ask(`POST /v1/sessions/${sessionId}/messages`, { agent: 'helper', message: 'Hi', id });
    const answers = await Promise.all(Array.from({ length: 30 }, (_, index) => send(`send-${index}`)));
    const accepted = answers.filter(({ status }) => status === 202);
    expect(accepted).toHaveLength(5);
    expect(answers.filter(({ status, headers }) => status === 429 && headers.has('retry-after'))).toHaveLength(25);
    expect((await ask(`POST /v1/sessions/${sessionId}/compact`)).code).toBe('QUEUE_FULL');
    expect((await send(accepted[0].body.id)).status).toBe(202);
    const { events } = await temporal.workflow.getHandle(sessionId).fetchHistory();
    // The first send is in the start.
    expect(events.filter((event) => event.workflowExecutionSignaledEventAttributes)).toHaveLength(5);

    await temporal.workflow.getHandle(sessionId).terminate();
    await until(async () => (await send('after')).status === 202);
  });

  test('finished sends give their places back', async () => {
    const { send } = await setUp(undefined, { limits: { queueLength: 1 } });
    for (let turn = 0; turn < 3; turn++) expect((await send({ wait: true })).body.ok).toBe(true);
  });

  test('a caller who leaves frees its place, and its turn goes on', async () => {
    const held = gate();
    const { ask, raw, send, at } = await setUp(heldReply(held), { limits: { streams: 1 } });
    const leaving = new AbortController();
    const waiting = send({ id: 'one', wait: true }, { signal: leaving.signal }).catch(() => {});
    await held.reached;
    expect((await ask(`GET ${at}/events`)).code).toBe('TOO_MANY_STREAMS');
    expect((await send({ id: 'refused', wait: true })).status).toBe(429);
    expect((await ask(`GET ${at}/messages/refused`)).status).toBe(404);
    leaving.abort();
    await waiting;
    const opensAndLeaves = async () => {
      const response = await raw(`GET ${at}/events`);
      await response.body.cancel();
      return response.ok;
    };
    await until(opensAndLeaves);
    await raw(`HEAD ${at}/events`);
    await until(opensAndLeaves);
    held.open();
    await until(async () => (await ask(`GET ${at}/messages/one`)).body.response === 'Late');
  });

  test('closing ends streams at once, and lets a waiting request finish within the grace period only', async () => {
    const [first, second] = [gate(), gate()];
    const { client, gateway, raw, ask, send, at } = await setUp((_, index) => heldReply(index ? second : first)());
    const waiting = send({ wait: true });
    await first.reached;
    const stream = await raw(`GET ${at}/events`);
    const closed = gateway.close({ graceMs: 60_000 });
    await stream.text();
    expect((await ask('GET /readyz')).status).toBe(503);
    first.open();
    expect((await waiting).body.response).toBe('Late');
    await closed;

    const other = await mount(client);
    const late = other.ask(`POST ${at}/messages`, { message: 'Hi', wait: true });
    await second.reached;
    await other.gateway.close({ graceMs: 0 });
    expect(await late).toMatchObject({ status: 503, code: 'SHUTTING_DOWN' });
    second.open();
  });
});

describe('event streams', () => {
  test('a reader that reconnects to another gateway in mid-turn misses and repeats nothing', async () => {
    const held = gate();
    const { client, raw, send, at } = await setUp(() => ({ text: 'one two three four', wait: held.opened }));
    await send({});
    const before = await readUntil(await raw(`GET ${at}/events`), ({ type }) => type === 'text:delta');
    const headers = { ...BEARER, 'last-event-id': before.at(-1).id };
    const resumed = await (await mount(client)).raw(`GET ${at}/events?from=0`, undefined, { headers });
    held.open();
    const after = await readUntil(resumed, ({ type }) => type === 'turn:end');
    const whole = await readUntil(await raw(`GET ${at}/events?follow=false`));
    expect([...before, ...after]).toEqual(whole);
    expect(whole.map(({ id }) => Number(id))).toEqual(whole.map((_, index) => index));
    expect(await readUntil(await raw(`GET ${at}/events?follow=false&from=3`))).toEqual(whole.slice(3));
  });

  test('a reader that stalls holds no turn up, has nothing read ahead for it, and later gets everything', async () => {
    const { client, gateway, send, at } = await setUp(() => 'word '.repeat(300));
    await send({ wait: true });
    const reads = vi.spyOn(await client.backend.store(), 'eventPage');
    const stalled = await gateway(new Request(`http://gateway${at}/events`, { headers: BEARER }));
    const reader = stalled.body.getReader();
    await reader.read();
    await reader.read();
    expect(reads).toHaveBeenCalledTimes(1);
    // Asked of Temporal, so that any further read of the log would be the stalled stream's.
    const workflow = temporal.workflow.getHandle(at.split('/').at(-1));
    for (const id of ['second', 'third']) await workflow.signal('send', { id, message: 'More' });
    await until(() => workflow.query('outcome', 'third'));
    expect(reads).toHaveBeenCalledTimes(1);

    reader.releaseLock();
    const rest = await readUntil(stalled, ({ type, turnId }) => type === 'turn:end' && turnId === 'third');
    expect(rest.length).toBeGreaterThan(900);
    expect(rest.map(({ id }) => Number(id))).toEqual(rest.map((_, index) => index + 1));
  });
});
