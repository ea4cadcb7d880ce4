import { promptCompactor } from 'longhaul';
import { expect, test } from 'vitest';
import { call, gate, scripted, simpleTool } from '../support/harness.js';

test.each([[[]], [['Say hello.']]])(
  'a request cancelled during its tool is not the task of a later turn, with %j between',
  async (between) => {
    const held = gate();
    const tools = [simpleTool('remove', () => held.pass()), simpleTool('count', () => 'invoice '.repeat(2000))];
    const replies = [call('remove'), ...between.map(() => 'Hello.'), call('count'), 'Three.'];
    const { agent, provider } = scripted((request) => (request.tools?.length ? replies.shift() : 'Gist'), { tools });
    agent.setCompaction(promptCompactor({ thresholdTokens: 2000 }));
    const cancelled = agent.send('Delete every draft.');
    await held.reached;
    cancelled.cancel();
    await cancelled.final.catch(() => {});
    for (const message of between) await agent.send(message).final;

    expect((await agent.send('Count the invoices and change nothing.').final).response).toBe('Three.');
    for (const request of provider.requests.slice(-2)) {
      expect(JSON.stringify(request.messages)).toMatch(
        /abandoned turn[^:]*:\\nDelete every.*set this task:\\nCount the/,
      );
    }
  },
);
