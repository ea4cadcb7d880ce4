import { Transcript } from 'longhaul';
import { expect, test } from 'vitest';
import { call, gate, logOf, resultsOf, scripted, simpleTool, startProgram, store, until } from '../support/harness.js';

const summarise = { compact: () => ({ messages: [{ role: 'user', content: 'summary' }], summary: 'summary' }) };

test('a cancelled queued send commits nothing, and the queue goes on', async () => {
  const held = gate();
  const { agent, seen } = scripted([{ text: 'one', wait: held.opened }, 'three']);
  const controller = new AbortController();
  const [, byHandle, bySignal, last] = [
    agent.send('a'),
    agent.send('b'),
    agent.send('c', { signal: controller.signal }),
    agent.send('d'),
  ];
  await seen('text:delta');
  await until(async () => (await agent.status()).queued === 3);
  byHandle.cancel();
  controller.abort('why');
  await expect(byHandle.final).rejects.toMatchObject({ name: 'AbortError', turn: undefined });
  await expect(bySignal.final).rejects.toMatchObject({ reason: 'why' });
  await expect(agent.send('e', { signal: controller.signal }).final).rejects.toMatchObject({ code: 'CANCELLED' });
  held.open();
  await last.final;
  expect(agent.messages.filter(({ role }) => role === 'user').map(({ content }) => content)).toEqual(['a', 'd']);
});

test('clear() counts and rejects queued sends, compactions and snapshots', async () => {
  const { agent } = scripted([{ stall: true }]);
  agent.setCompaction(summarise);
  expect(await agent.clear()).toBe(0);
  const active = agent.send('a');
  const queued = Promise.allSettled([agent.send('b').final, agent.compact(), agent.snapshot()]);
  expect(await agent.clear()).toBe(3);
  expect((await queued).map(({ reason }) => reason.code)).toEqual(['CLEARED', 'CLEARED', 'CLEARED']);
  expect(await agent.status()).toMatchObject({ state: 'running', queued: 0 });
  active.cancel();
  await expect(active.final).rejects.toThrow();
});

test("snapshot() and compact() throw in the session's own tool, and work on another session", async () => {
  const other = scripted([]).agent;
  const tools = [
    simpleTool('snap', () => agent.snapshot()),
    simpleTool('shrink', () => agent.compact()),
    simpleTool('peek', () => other.snapshot()),
  ];
  const { agent } = scripted([{ toolCalls: tools.map(({ name }) => ({ name })) }, 'ok'], { tools });
  agent.setCompaction(summarise);
  await agent.send('a').final;
  expect(resultsOf(agent.messages).map(({ content }) => content.includes('deadlock'))).toEqual([true, true, false]);
});

test('on() covers later sends until it is unsubscribed, and a listener that throws harms nothing', async () => {
  const { agent } = scripted(() => ({ thinking: 'hm', text: 'ok' }));
  const types = [];
  const stopThrowing = agent.on(() => {
    stopThrowing();
    throw new Error('listener bug');
  });
  const unsubscribe = agent.on(({ type }) => types.push(type));
  await agent.send('a').final;
  unsubscribe();
  await agent.send('b').final;
  expect(types.join(' ')).toBe(
    'turn:user turn:start part:start thinking:delta part:start text:delta part:end part:end step:end turn:end',
  );
});

test('any object with stream() is a provider, and each of its parts is folded into the turn', async () => {
  const provider = {
    async *stream() {
      yield { type: 'thinking', delta: 'gist', summary: true, redacted: true };
      yield { type: 'provider-tool', index: 5, id: 's', name: 'web_search', input: { q: 'x' }, output: 'found' };
      yield { type: 'text', delta: 'Cited.' };
      yield { type: 'citation', citation: { url: 'https://example.com' } };
      yield { type: 'finish', reason: 'end_turn', usage: { in: 3, out: 2, cachedIn: 1 } };
    },
  };
  const { turn, usage } = await scripted([], { provider }).agent.send('a').final;
  expect(turn).toMatchObject({ owner: 'agent', status: 'complete', usage, timing: { end: expect.any(String) } });
  expect(turn.parts).toMatchObject([
    { type: 'thinking', summary: 'gist', redacted: true },
    { type: 'action', kind: 'provider-tool', status: 'complete', detail: { input: { q: 'x' } } },
    { type: 'text', text: 'Cited.', citations: [{ url: 'https://example.com' }] },
  ]);
  expect(usage).toMatchObject({ in: 3, cachedIn: 1, breakdown: [{ provider: 'custom', model: 'scripted', out: 2 }] });
});

test('on() and another process see the same events, and they agree with the archive after every kind of upset', async () => {
  const script = [
    { text: 'void', cut: true },
    { text: 'Working.', ...call('work') },
    'Done.',
    { text: 'partial', stall: true },
    { text: 'lost', error: { status: 400, type: 'invalid_request_error' } },
    'Last.',
  ];
  const { agent, events } = scripted(script, {
    tools: [simpleTool('work', (_, { emit }) => (emit('half way'), 'worked'))],
  });
  agent.setCompaction(summarise);
  const reader = startProgram(`
    import { Agent } from 'longhaul';
    let turns = 0;
    for await (const event of new Agent({ provider: { stream() {} }, model: 'm', sessionId: '${agent.sessionId}' }).events()) {
      console.log(JSON.stringify(event));
      if (event.type === 'turn:end' && ++turns === 5) break;
    }`);
  await agent.send('a').final;
  const cancelled = agent.send('b');
  await reader.printed('partial');
  cancelled.cancel();
  await agent.compact();
  expect((await agent.send('c').final).error).toMatchObject({ kind: 'model', error: { type: 'invalid_request' } });
  await agent.send('d').final;

  expect(
    (await reader.exited).stdout
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line)),
  ).toEqual(events);
  expect(await logOf(agent)).toEqual(events);
  expect(events).toContainEqual(expect.objectContaining({ type: 'action:progress', chunk: 'half way' }));
  const transcript = new Transcript();
  events.forEach((event) => transcript.apply(event));
  const shown = transcript.turns.flatMap(({ parts }) =>
    parts.map((part) => part.text ?? part.summary ?? part.detail.result.content),
  );
  const archive = await (await store()).archive(agent.sessionId);
  const stored = archive.flatMap(({ content }) =>
    typeof content === 'string' ? content : content.flatMap((part) => part.text ?? part.content ?? []),
  );
  expect(shown).toEqual(['a', 'Working.', 'worked', 'Done.', 'b', 'partial', 'summary', 'c', 'd', 'Last.']);
  expect(stored).toEqual(shown);
  expect(transcript.turns.filter(({ owner }) => owner === 'agent').map(({ status }) => status)).toEqual([
    'complete',
    'cancelled',
    'complete',
    'error',
    'complete',
  ]);
});
