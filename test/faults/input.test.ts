import { truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createAgentTool, loadFile } from 'longhaul';
import { expect, test } from 'vitest';
import { LIMITS } from '../../src/core/limits.js';
import { connect, modelServer } from '../providers/helpers.js';
import {
  call,
  errorOf,
  fleet,
  gate,
  pendingOf,
  resultsOf,
  scratch,
  scripted,
  scriptedConfig,
  simpleTool,
} from '../support/harness.js';

const nested = (depth) => (depth ? { in: nested(depth - 1) } : 1);
const gated = simpleTool('pay', () => 'paid', { needsApproval: true });

/** Sends each input, and expects the session to give a reason for refusing it that names this signal. */
async function expectRefused(workflow, name, inputs) {
  for (const input of inputs) {
    await workflow.signal('separator');
    await workflow.signal(name, input);
    const { refused } = await workflow.query('status');
    expect(refused.at(-1).input, JSON.stringify(input)).toMatch(name === 'steer' ? /^(steer|send)$/ : name);
  }
}

test('a 100 MB tool result, error or progress chunk leaves the session usable, and each tool runs once', async () => {
  const huge = 'x'.repeat(100 * 2 ** 20);
  const ran = [];
  const tools = [
    simpleTool('returns', () => (ran.push('returns'), huge)),
    simpleTool('throws', () => (ran.push('throws'), Promise.reject(new Error(huge)))),
    simpleTool('emits', (_, { emit }) => (ran.push('emits'), emit(huge), 'ok')),
  ];
  const { agent, events } = scripted([...tools.map(({ name }) => call(name)), 'done', 'next'], { tools });
  expect((await agent.send('go').final).response).toBe('done');
  const [returned, thrown, emitted] = resultsOf(agent.messages);
  expect(errorOf(returned)).toEqual({
    type: 'invalid_result',
    message: expect.stringContaining(`104857600 characters, above the limit of ${LIMITS.toolResult}`),
  });
  expect([errorOf(thrown).message.length, emitted.content]).toEqual([LIMITS.toolNote, 'ok']);
  expect(events.find(({ type }) => type === 'action:progress').chunk.length).toBe(LIMITS.toolNote);
  expect([(await agent.send('again').final).response, ran]).toEqual(['next', ['returns', 'throws', 'emits']]);
});

test('garbage in steer, approve and attach is refused, and the pending approval can still be answered', async () => {
  const { agent, workflow } = scripted([call('pay'), 'done'], { tools: [gated] });
  const { final } = agent.send('go');
  const [{ id }] = await pendingOf(agent);
  const shapes = [7, [], { id: {} }];
  await expectRefused(workflow, 'steer', [...shapes, null, ' ', { message: [null] }, { message: 'hi', host: 7 }]);
  await expectRefused(workflow, 'attach', [...shapes, { host: null }, { host: {} }, { host: 'elsewhere' }]);
  await expectRefused(workflow, 'approve', [
    ...shapes,
    { id },
    { id, approved: 'yes', ack: {} },
    { id, approved: true, reason: {} },
    { id, approved: true, input: [] },
    { id, approved: true, input: nested(LIMITS.nesting + 1) },
    { id: '__proto__', approved: true },
  ]);
  expect(await agent.approve(id, { approved: true })).toBe(true);
  expect([(await final).response, resultsOf(agent.messages)[0].content]).toEqual(['done', 'paid']);
  expect(agent.messages).toHaveLength(4);
});

test("a malformed report in a running sub-agent's name is refused, and its real result arrives", async () => {
  const helper = createAgentTool({
    name: 'helper',
    description: 'Helps',
    agent: scriptedConfig([call('pay'), 'helped'], { tools: [gated] }),
  });
  const { agent, workflow } = scripted([call('helper', { task: 'x' }), 'done'], { tools: [helper] });
  const { final } = agent.send('go');
  const [approval] = await pendingOf(agent);
  const report = { id: approval.sessionId, approvals: [], paused: false };
  const usage = { in: 1, out: 1 };
  const outcomes = [
    null,
    { ok: true, response: 'x', usage: {} },
    { ok: true, response: 'x', usage: { ...usage, cost: 'free' } },
    { ok: true, response: 'x', usage: { ...usage, breakdown: 7 } },
    { ok: true, response: 'x', usage: { ...usage, breakdown: [null] } },
    { ok: true, response: { toString: 1 }, usage },
    { ok: false, error: {}, usage },
  ];
  await expectRefused(workflow, 'subAgentReport', [
    7,
    {},
    ...outcomes.map((outcome) => ({ ...report, outcome })),
    ...[null, { input: {} }, { ...approval, tool: { toString: 1 } }].map((bad) => ({ ...report, approvals: [bad] })),
  ]);
  expect(await agent.approve(approval.id, { approved: true })).toBe(true);
  expect([(await final).response, resultsOf(agent.messages)[0].content]).toEqual(['done', 'helped']);
});

test('half a surrogate pair in a message, a steer or a denial does not spoil later requests', async () => {
  const server = await modelServer([call('pay'), 'done']);
  const { agent } = scripted([], { provider: connect('anthropic', server), tools: [gated] });
  const { final } = agent.send('go \ud800');
  const [{ id }] = await pendingOf(agent);
  await agent.steer('also \ud800');
  await agent.approve(id, { approved: false, reason: 'no \ud800' });
  expect([(await final).response, server.rejections]).toEqual(['done', []]);
});

test('a call whose arguments are nested too deep is not run, and the session goes on', async () => {
  const rawArguments = `${'{"in":'.repeat(20_000)}1${'}'.repeat(20_000)}`;
  const { agent } = scripted([{ toolCalls: [{ name: 'deep', rawArguments }] }, 'done'], {
    tools: [simpleTool('deep', () => 'ran')],
  });
  expect(await agent.send('go').final).toMatchObject({ response: 'done' });
  expect(errorOf(resultsOf(agent.messages)[0]).type).toBe('invalid_input');
});

test('usage that is not numbers is an error of the tool that reports it', async () => {
  const tools = [simpleTool('spend', (_, { reportUsage }) => reportUsage({ in: 1, out: 1, breakdown: [null] }))];
  const { agent } = scripted([call('spend'), 'done'], { tools });
  expect((await agent.send('go').final).response).toBe('done');
  expect(errorOf(resultsOf(agent.messages)[0]).message).toContain('reportUsage takes numbers');
});

test('an id, message, params or file past its limit is refused in the caller, with the limit', async () => {
  const { agent, provider } = scripted(['ok'], { sessionId: crypto.randomUUID().padEnd(LIMITS.idLength, 'x') });
  const id = 'x'.repeat(LIMITS.idLength + 1);
  expect(() => scripted([], { sessionId: id })).toThrow('longer than 200 characters');
  expect(() => agent.send('hi', { id })).toThrow('longer than 200 characters');
  expect(() => agent.send('x'.repeat(LIMITS.message))).toThrow(`above the limit of ${LIMITS.message}`);
  expect(() => agent.send('hi', { metadata: nested(LIMITS.nesting) })).toThrow('nested more than 100 deep');

  const { session } = await fleet({ any: scriptedConfig([]) });
  expect(() => session('any', { text: 'x'.repeat(LIMITS.params) })).toThrow(`above the limit of ${LIMITS.params}`);

  const path = join(scratch(), 'large.pdf');
  writeFileSync(path, '');
  truncateSync(path, 20 * 2 ** 20 + 1);
  await expect(loadFile(path)).rejects.toThrow('above the limit of 20 MiB');

  expect((await agent.send('hi', { id: id.slice(1), metadata: nested(LIMITS.nesting - 1) }).final).ok).toBe(true);
  expect(provider.requests).toHaveLength(1);
});

test('a full queue refuses the next send at once, and keeps the rest', async () => {
  const held = gate();
  const { agent, workflow } = scripted([call('hold'), 'done'], { tools: [simpleTool('hold', held.pass)] });
  const { final } = agent.send('go');
  await held.reached;
  for (let sent = 0; sent < LIMITS.queuedOperations; sent += 50)
    await Promise.all(Array.from({ length: 50 }, () => workflow.signal('send', 'wait')));
  expect((await agent.send('one too many').final).error).toMatchObject({
    code: 'queue_full',
    message: 'The session already has 1000 queued operations.',
  });
  expect(await agent.clear()).toBe(LIMITS.queuedOperations);
  held.open();
  expect((await final).response).toBe('done');
});

test('calls beyond the number that may run together wait for a place', async () => {
  const held = gate();
  let started = 0;
  const toolCalls = Array(LIMITS.callsInFlight + 3).fill({ name: 'hold' });
  const { agent, workflow } = scripted([{ toolCalls }, 'done'], {
    tools: [simpleTool('hold', () => (started++, held.pass()))],
  });
  const { final } = agent.send('go');
  await expect.poll(() => started).toBe(LIMITS.callsInFlight);
  const { pendingActivities } = (await workflow.describe()).raw;
  expect(pendingActivities.filter(({ activityType }) => activityType.name === 'callTool')).toHaveLength(started);
  held.open();
  expect([(await final).ok, started]).toEqual([true, toolCalls.length]);
});
