import { randomUUID } from 'node:crypto';
import { createAgentTool } from 'longhaul';
import { createGateway } from 'longhaul/gateway';
import { describe, expect, onTestFinished, test } from 'vitest';
import { call, fleet, logOf, scriptedConfig } from '../support/harness.js';

/** A gateway whose end user owns the session ids that start with `own`. */
async function serveAgent(agent, grant = true) {
  const { client } = await fleet({ a: agent });
  const own = randomUUID();
  const asked = [];
  const authorize = (access) => (asked.push(access), access.sessionId?.startsWith(own) && grant);
  const gateway = createGateway({ client, token: 'operator-token', authorize });
  onTestFinished(() => gateway.close({ graceMs: 0 }));
  const caller = (headers) => async (route, body?) => {
    const [method, path] = route.split(' ');
    const response = await gateway(
      new Request(`http://gateway/v1${path}`, { method, headers, body: JSON.stringify(body) }),
    );
    const text = await response.text();
    return { status: response.status, text, body: /^[{[]/.test(text) ? JSON.parse(text) : undefined };
  };
  const [user, operator] = [caller({}), caller({ authorization: 'Bearer operator-token' })];
  const send = (fields = {}) =>
    user(`POST /sessions/${own}/messages`, { agent: 'a', message: 'Hi.', wait: true, ...fields });
  return { client, own, asked, user, operator, send };
}

test('an end user may not choose request options, and the hook sees those that were asked for', async () => {
  const config = scriptedConfig(() => 'Hello.');
  const { send, asked } = await serveAgent(config);
  const options = { toolChoice: { type: 'tool', name: 'refund' } };
  expect(await send({ options })).toMatchObject({ status: 403, text: expect.stringContaining('options') });
  expect([asked[0].options, config.provider.requestCount]).toEqual([options, 0]);
});

test('a send gets the options that the hook grants, and no others', async () => {
  const config = scriptedConfig(() => 'Hello.');
  const { send } = await serveAgent(config, { options: { temperature: 0.5 } });
  await send({ options: { temperature: 2, maxOutputTokens: 9 } });
  expect(config.provider.requests[0].temperature).toBe(0.5);
  expect(config.provider.requests[0].maxOutputTokens).toBeUndefined();
});

test('a fork is made only under an id that the hook has allowed', async () => {
  const { send, user, own, client } = await serveAgent(scriptedConfig(['Hello.']));
  await send();
  const before = (await client.list()).length;
  expect(await user(`POST /sessions/${own}/fork`, {})).toMatchObject({
    status: 403,
    text: expect.stringContaining('sessionId'),
  });
  expect(await client.list()).toHaveLength(before);
  expect((await user(`POST /sessions/${own}/fork`, { sessionId: `${own}-copy` })).status).toBe(200);
});

describe("a provider's own words reach the operator, and no end user", () => {
  const message = 'Organisation org-4711 is over its limit at llm.internal.';
  const SECRET = /org-4711|llm\.internal/;
  const failing = () =>
    scriptedConfig((_request, index) => ({ error: { status: index % 2 ? 402 : 529, message, retryAfterMs: 1 } }));

  test.each([
    ['an agent', failing],
    [
      'a sub-agent',
      () =>
        scriptedConfig([call('helper', { task: 'Go.' }), { error: { status: 402, message } }], {
          tools: [createAgentTool({ name: 'helper', description: '', agent: failing() })],
        }),
    ],
  ])('when %s fails', async (_who, agent) => {
    const { send, user, operator, own } = await serveAgent(agent());
    const sent = await send({ id: 'hi' });
    expect(sent.body.error).toMatchObject({ code: 'quota', message: 'The agent could not answer (quota).' });
    expect(sent.text).not.toMatch(SECRET);
    for (const path of ['', '/messages/hi', '/events?follow=false']) {
      expect((await operator(`GET /sessions/${own}${path}`)).text, path).toMatch(SECRET);
      const read = await user(`GET /sessions/${own}${path}`);
      expect([read.status, SECRET.test(read.text)], path).toEqual([200, false]);
    }
    const conversation = await user(`GET /sessions/${own}/snapshot`);
    expect([conversation.status, SECRET.test(conversation.text)]).toEqual([200, false]);
  });

  test.each(['ai-sdk', 'ag-ui'])('over %s', async (protocol) => {
    const { user, own } = await serveAgent(failing());
    const messages = [{ id: 'm', role: 'user', content: 'Hi.', parts: [{ type: 'text', text: 'Hi.' }] }];
    const { text } = await user(`POST /agents/a/${protocol}`, { id: own, threadId: own, runId: 'r', messages });
    expect([text.includes('could not answer (quota)'), SECRET.test(text)]).toEqual([true, false]);
  });

  test('while the session is stalled', async () => {
    const stalling = scriptedConfig(() => ({ error: { status: 529, message, retryAfterMs: 60_000 } }));
    const { send, user, operator, own, client } = await serveAgent(stalling);
    await send({ wait: false });
    await expect.poll(async () => (await operator(`GET /sessions/${own}`)).text).toMatch(SECRET);
    await expect.poll(() => logOf(client.session(own))).toContainEqual(expect.objectContaining({ kind: 'stalled' }));
    for (const path of ['', '/events?follow=false']) {
      const { text } = await user(`GET /sessions/${own}${path}`);
      expect([text.includes('cannot go on for now'), SECRET.test(text)], path).toEqual([true, false]);
    }
    await client.session(own).cancel();
  });
});

test('a failed turn is listed, retried, and then replayed', async () => {
  const { send, user, operator, own, asked } = await serveAgent(scriptedConfig([{ error: { status: 401 } }, 'Hello.']));
  const failedIds = async () =>
    (await operator('GET /sessions?failed=true')).body.sessions.map(({ sessionId }) => sessionId);
  await send({ id: 'hi' });
  expect((await user(`GET /sessions/${own}`)).body.last).toMatchObject({ id: 'hi', status: 'failed' });
  expect(await failedIds()).toContain(own);

  expect((await user(`POST /sessions/${own}/retry`, { wait: true })).body.response).toBe('Hello.');
  expect(asked.at(-1).action).toBe('retry');
  expect(await failedIds()).not.toContain(own);
  expect((await send({ id: 'hi' })).body).toMatchObject({ response: 'Hello.', replayed: true });
  expect(await user(`POST /sessions/${own}/retry`, {})).toMatchObject({
    status: 409,
    body: { error: { code: 'NOTHING_TO_RETRY' } },
  });
});
