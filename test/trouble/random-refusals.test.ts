import fc from 'fast-check';
import { expect, test } from 'vitest';
import { z } from 'zod';
import { logOf, scripted, simpleTool, store } from '../support/harness.js';
import { has, isSummaryRequest, link } from './refusing.js';

/** What a provider might dislike in a conversation. Each gets a request, and says whether it has that. */
const partsOf = ({ messages }) => messages.flatMap(({ content }) => (Array.isArray(content) ? content : []));
const DISLIKES = {
  'a file': (request) => has(request.messages, 'files.test'),
  'one file': (request) => has(request.messages, 'files.test/1'),
  'three files': (request) => JSON.stringify(request.messages).split('files.test').length > 3,
  'a file in a result': (request) => partsOf(request).some((part) => !part.type && has(part, 'files.test')),
  reasoning: (request) => partsOf(request).some(({ type }) => type === 'thinking'),
  'a word of a user': (request) => has(request.messages, 'userword'),
  'a word of a tool': (request) => has(request.messages, 'toolword'),
  'a word of a reply': (request) => has(request.messages, 'replyword'),
  'an argument': (request) => has(request.messages, 'argumentword'),
  'parallel calls': ({ messages }) => messages.some(({ role, content }) => role === 'tool' && content.length > 1),
  'a schema': ({ tools }) => tools.some(({ inputSchema }) => has(inputSchema, 'pattern')),
  'a tool': ({ tools }) => tools.some(({ name }) => name === 'second'),
  length: ({ messages }) => JSON.stringify(messages).length > 6000,
  'many messages': ({ messages }) => messages.length > 12,
};

function exchangeOf(kind, index) {
  const user = (content) => ({ role: 'user', id: `user-${index}`, content });
  const reply = (id, ...content) => ({ role: 'assistant', id: `${id}-${index}`, content });
  const text = (value) => ({ type: 'text', text: value });
  const withCalls = (parameters, ...results) => [
    user('Use a tool.'),
    reply(
      'calls',
      ...results.map((_result, at) => ({ type: 'tool-call', id: `c${index}${at}`, name: 'first', parameters })),
    ),
    {
      role: 'tool',
      id: `results-${index}`,
      content: results.map((content, at) => ({ id: `c${index}${at}`, name: 'first', content })),
    },
    reply('reply', text('Done.')),
  ];
  return [
    () => [user([text('See.'), link(String(index))]), reply('reply', text('Seen.'))],
    () => [user('Think.'), reply('reply', { type: 'thinking', text: 'Hm.', continuity: 'signed' }, text('Thought.'))],
    () => [user('A userword.'), reply('reply', text('A replyword.'))],
    () => [user('long '.repeat(500)), reply('reply', text('Read.'))],
    () => withCalls({}, [link(String(index))]),
    () => withCalls({ note: 'argumentword' }, 'fine'),
    () => withCalls({}, 'fine', 'A toolword.'),
  ][kind]();
}

test('whatever a provider dislikes in the history, in whatever words, the next messages are answered and none is lost', async () => {
  const tools = [
    simpleTool('first', () => 'ok', { schema: z.object({ code: z.string().regex(/^\d+$/).optional() }) }),
    simpleTool('second', () => 'ok'),
  ];
  const cases = fc.record({
    history: fc.array(fc.nat(6), { minLength: 2, maxLength: 9, size: 'max' }),
    dislikes: fc.subarray(Object.keys(DISLIKES), { minLength: 1, maxLength: 3 }),
    status: fc.constantFrom(400, 413, 422),
    wording: fc.lorem({ maxCount: 8 }),
  });
  let refusals = 0;
  const property = fc.asyncProperty(cases, async ({ history, dislikes, status, wording }) => {
    const messages = history.flatMap(exchangeOf);
    const reply = (request) => {
      if (!dislikes.some((name) => DISLIKES[name](request)))
        return isSummaryRequest(request) ? 'The gist.' : 'Answered.';
      refusals++;
      return { error: { status, message: wording } };
    };
    const { agent, provider } = scripted(reply, { tools }, { sessionId: crypto.randomUUID(), messages });
    for (const question of ['First question?', 'Second question?']) {
      expect(await agent.send(question).final).toMatchObject({ response: 'Answered.' });
      expect(has(provider.requests.at(-1).messages, question)).toBe(true);
    }
    const archive = await (await store()).archive(agent.sessionId);
    expect(archive.slice(0, messages.length)).toEqual(messages);
    // Readers are told whenever the model did not get the conversation as it stands.
    const wasChanged = !messages.every((message) => has(provider.requests.at(-1).messages, JSON.stringify(message)));
    const log = await logOf(agent);
    if (wasChanged) expect(log.some(({ type }) => type === 'notice' || type === 'compaction:complete')).toBe(true);
  });
  const numRuns = Number(process.env.REFUSAL_RUNS ?? 24) / 4;
  await Promise.all([1, 2, 3, 4].map((seed) => fc.assert(property, { seed, numRuns, endOnFailure: true })));
  expect(refusals).toBeGreaterThan(numRuns * 4);
}, 600_000);
