import { expect, test } from 'vitest';
import { ask, connect, modelServer, tools, user } from './helpers.js';

test('thinking goes back to Anthropic only while the tools are as they were', async () => {
  const server = await modelServer(() => ({ thinking: 'Hm.', text: 'ok' }));
  const { message } = await ask(connect('anthropic', server), { tools });
  const isSentWith = async (fields) => {
    await ask(connect('anthropic', server), { tools, messages: [user('Hi'), message, user('More')], ...fields });
    return server.requests.at(-1).body.messages[1].content[0].type === 'thinking';
  };
  expect(await isSentWith({})).toBe(true);
  expect(await isSentWith({ tools: [{ ...tools[0], description: 'Looks again' }] })).toBe(false);
  expect(await isSentWith({ providerTools: [{ type: 'provider', name: 'web_search' }] })).toBe(false);
});
