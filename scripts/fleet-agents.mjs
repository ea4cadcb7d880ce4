import { setTimeout as sleep } from 'node:timers/promises';
import { defineConfig, tool } from 'longhaul';
import { scriptedProvider } from 'longhaul/testing';
import { z } from 'zod';

/** A tool that must not run twice. The fleet check reads what it prints. */
const charge = tool({
  name: 'charge',
  description: 'Charges an order.',
  schema: z.object({ order: z.string() }),
  async execute({ order }) {
    console.log(`began ${order}`);
    await sleep(500);
    console.log(`ended ${order}`);
    return 'charged';
  },
});

function reply({ messages }) {
  const order = messages.findLast(({ role }) => role === 'user').content;
  if (messages.at(-1).role === 'user') return { toolCalls: [{ name: 'charge', input: { order } }] };
  const [{ isError }] = messages.at(-1).content;
  return { text: `The charge for order ${order} is ${isError ? 'in doubt' : 'done'}.`, delayMs: 30 };
}

export default defineConfig({
  agents: { clerk: { provider: scriptedProvider(reply, { record: false }), model: 'scripted', tools: [charge] } },
});
