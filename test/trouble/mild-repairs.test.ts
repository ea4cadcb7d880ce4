import { setTimeout as sleep } from 'node:timers/promises';
import { promptCompactor } from 'longhaul';
import { scriptedProvider } from 'longhaul/testing';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { gate, scripted, simpleTool } from '../support/harness.js';
import { has, isSummaryRequest, link, noticesOf, refuse } from './refusing.js';

/** A session that starts with this many messages, of which one may say something more. */
function withHistory(length, script, config = {}, extra = (_index) => '') {
  const messages = Array.from({ length }, (_, index) => {
    const text = `Fact ${index}. ${extra(index)}${'word '.repeat(40)}`;
    const id = `m${index}`;
    return index % 2
      ? { role: 'assistant', id, content: [{ type: 'text', text }] }
      : { role: 'user', id, content: text };
  });
  const summarising = (request, index) =>
    script(request, index) ?? (isSummaryRequest(request) ? 'The gist.' : 'Noted.');
  return scripted(summarising, config, { sessionId: crypto.randomUUID(), messages });
}
const sizeOf = ({ messages }) => JSON.stringify(messages).length;
const refusingWord = ({ messages }) => (has(messages, 'taboo') ? refuse() : undefined);
const tabooAt = (place) => (index) => (index === place ? 'taboo ' : '');

test.each([101, 298])('one refused word in message %i of 300 costs that message alone', async (place) => {
  const { agent, provider } = withHistory(300, refusingWord, {}, tabooAt(place));
  expect((await agent.send('Go on.').final).response).toBe('Noted.');
  const facts = JSON.stringify(provider.requests.at(-1).messages).match(/Fact \d+/g);
  expect([agent.messages.length, facts.length]).toEqual([302, 299]);
});

test('a summary that is refused for a word fails, and is not written from what comes after the word', async () => {
  const { agent } = withHistory(300, refusingWord, { compaction: promptCompactor() }, tabooAt(101));
  await expect(agent.compact()).rejects.toThrow('E4711');
  expect(agent.messages).toHaveLength(300);
});

test('of the results of one step, only those that are refused become notes', async () => {
  const tools = [simpleTool('web', () => 'A taboo.'), simpleTool('pay', () => 'Receipt 7.')];
  const calls = { toolCalls: [{ name: 'web' }, { name: 'web' }, { name: 'pay' }] };
  const script = (request) => refusingWord(request) ?? (request.messages.at(-1).content === 'Go.' ? calls : 'Done.');
  const { agent, provider, events } = scripted(script, { tools });
  await agent.send('Go.').final;
  const results = provider.requests.at(-1).messages[2].content.map(({ content }) => content);
  expect(results).toEqual([expect.stringContaining('left out'), expect.stringContaining('left out'), 'Receipt 7.']);
  expect(noticesOf(events, 'repaired')[0].message).toMatch(/result 1 in message 3, of "web".*result 2/);
});

test('as many tools are sent as the provider takes', async () => {
  const tools = Array.from({ length: 50 }, (_, index) => simpleTool(`tool${index}`, () => 'ok'));
  const { agent } = scripted(({ tools: sent }) => (sent.length > 32 ? refuse() : `${sent.length}`), { tools });
  expect((await agent.send('Count.').final).response).toBe('32');
});

test.each([
  [403, 'Your input was flagged by moderation'],
  [404, 'No endpoints support image input'],
])('a %i that the conversation caused is repaired too', async (status, message) => {
  const { agent } = scripted(({ messages }) =>
    has(messages, 'files.test') ? { error: { status, message } } : 'Seen.',
  );
  expect((await agent.send([{ type: 'text', text: 'See.' }, link('a')]).final).response).toBe('Seen.');
});

test.each([
  ['Forbidden', 2],
  ['This API key has no access', 1],
])('a 403 for every request, which says "%s", blames the key after %i', async (message, requests) => {
  const { agent, provider } = withHistory(4, () => ({ error: { status: 403, message } }));
  expect([(await agent.send('Hi.').final).error.code, provider.requestCount]).toEqual(['auth', requests]);
});

test('a provider that counts a request before it refuses it loses only the refused file', async () => {
  const inner = scriptedProvider(({ messages }) => (has(messages, 'files.test/bad') ? refuse() : 'Seen.'));
  const provider = {
    async *stream(request) {
      yield { type: 'usage', usage: { in: 10, out: 0 } };
      yield* inner.stream(request);
    },
  };
  await scripted([], { provider }).agent.send([link('good'), link('bad')]).final;
  expect(has(inner.requests.at(-1).messages, 'files.test/good')).toBe(true);
});

test('a search that a rate limit cuts short goes on from where it was', async () => {
  const script = ({ messages }, index) => {
    if (index % 7 === 6) return { error: { status: 429 } };
    return has(messages, 'files.test/f') ? refuse() : 'Seen.';
  };
  const { agent } = scripted(script, { retry: { maxAttempts: 4 } });
  expect((await agent.send('abcdefgh'.split('').map(link)).final).response).toBe('Seen.');
});

test('stop() ends a search', async () => {
  const held = gate();
  const script = async ({ messages }, index) => {
    if (index === 2) await held.pass();
    return has(messages, 'files.test') ? refuse() : 'Seen.';
  };
  const slowly = (request, index) => sleep(50).then(() => script(request, index));
  const { agent, provider } = scripted(slowly);
  const { final } = agent.send(Array.from({ length: 100 }, (_, index) => link(`${index}`)));
  await held.reached;
  await agent.stop();
  held.open();
  expect((await final).stopReason).toBe('stopped');
  expect(provider.requestCount).toBeLessThan(100);
});

test("a script's own error fails the turn, and is not repaired away", async () => {
  const { agent, provider } = withHistory(4, ({ messages }) => expect(messages).toHaveLength(1));
  const { error } = await agent.send('Hi.').final;
  expect([error.message, provider.requestCount]).toEqual([expect.stringContaining('The script threw'), 1]);
});

describe('refusals that come and go', () => {
  const tools = [simpleTool('work', () => 'ok')];
  const namingTools = ({ tools: sent }) => sent.map(({ name }) => name).join() || 'none';

  test('cost no tool if the request is taken when it is made again', async () => {
    const { agent, events } = scripted(
      (request, index) => ([0, 2, 3].includes(index) ? refuse() : namingTools(request)),
      {
        tools,
      },
    );
    expect([(await agent.send('Go.').final).response, noticesOf(events, 'repaired')]).toEqual(['work', []]);
  });

  test('cost it for an hour at most', async () => {
    let isRefusing = true;
    const script = (request) => (isRefusing && has(request.tools, 'work') ? refuse() : namingTools(request));
    const { agent, provider } = scripted(script, { tools });
    const answerAfter = async (minutes) => {
      vi.setSystemTime(Date.now() + minutes * 60_000);
      const before = provider.requestCount;
      return [(await agent.send('Go.').final).response, provider.requestCount - before];
    };
    await agent.send('Go.').final;
    vi.useFakeTimers({ toFake: ['Date'], shouldAdvanceTime: true });
    onTestFinished(() => void vi.useRealTimers());
    expect(await answerAfter(61)).toEqual(['none', 2]);
    isRefusing = false;
    expect(await answerAfter(30)).toEqual(['none', 1]);
    expect(await answerAfter(31)).toEqual(['work', 1]);
  });
});

describe('the conversation is not compacted', () => {
  const tooLong = { error: { status: 400, message: 'prompt is too long' } };

  test('for a small fallback while the first model may come back', async () => {
    const small = scriptedProvider((request) => (sizeOf(request) > 10_000 ? tooLong : 'From the fallback.'));
    const fallback = [{ provider: small, model: 'small' }];
    const once = withHistory(100, (_request, index) => (index ? undefined : { error: { status: 529 } }), { fallback });
    expect([(await once.agent.send('Hi.').final).response, once.agent.messages.length]).toEqual(['Noted.', 102]);

    const forGood = withHistory(100, () => ({ error: { status: 402 } }), { fallback });
    expect((await forGood.agent.send('Hi.').final).response).toBe('From the fallback.');
    expect(noticesOf(forGood.events, 'repaired')).toMatchObject([{ message: expect.stringContaining('compacted') }]);
  });

  test('unasked, for a message that is too long by itself', async () => {
    const { agent } = withHistory(40, (request) => (sizeOf(request) > 20_000 ? tooLong : undefined));
    const { error } = await agent.send('clause '.repeat(4000)).final;
    expect([error.code, agent.messages.length]).toEqual(['context_overflow', 41]);
    expect((await agent.send('Never mind.').final).response).toBe('Noted.');
  });

  test.each([tooLong, refuse()])('for an output limit that leaves it no room (%#)', async (refusal) => {
    const isTooMuch = (request) => sizeOf(request) / 3 + (request.maxOutputTokens ?? 0) > 16_384;
    const { agent, provider } = withHistory(40, (request) => (isTooMuch(request) ? refusal : undefined));
    expect((await agent.send('Hi.', { maxOutputTokens: 16_000 }).final).response).toBe('Noted.');
    expect([agent.messages.length, provider.requests.at(-1).maxOutputTokens]).toEqual([42, 8000]);
  });
});
