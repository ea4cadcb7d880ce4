import { scriptedProvider } from 'longhaul/testing';
import { expect, test } from 'vitest';
import { ask, user } from '../providers/helpers.js';

test('requests are recorded as they were, although the conversation grows in place', async () => {
  const provider = scriptedProvider(['a', 'b']);
  const messages = [user('one')];
  await ask(provider, { messages });
  messages.push(user('two'));
  await ask(provider, { messages });
  expect(provider.requests.map((request) => request.messages.length)).toEqual([1, 2]);
});

test('a request reads no message, so its cost does not depend on the conversation', async () => {
  const read = new Set();
  const messages = new Proxy([user('one')], { get: (target, key) => read.add(key) && Reflect.get(target, key) });
  await ask(scriptedProvider(['a']), { messages });
  expect([...read]).toEqual(['length']);
});

test('record: false counts requests and keeps none', async () => {
  const provider = scriptedProvider((_request, index) => `reply ${index}`, { record: false });
  await ask(provider);
  expect((await ask(provider)).text).toBe('reply 1');
  expect(provider).toMatchObject({ requests: [], requestCount: 2 });
});
