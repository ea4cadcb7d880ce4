// An ordinary Longhaul program. main.js runs it twice, and kills it the first time.
import { appendFileSync, readdirSync, readFileSync } from 'node:fs';
import { Agent, tool } from 'longhaul';
import { scriptedProvider } from 'longhaul/testing';
import { z } from 'zod';
import { script } from './model.js';

const tools = [
  tool({
    name: 'list_invoices',
    description: 'Lists the invoice files.',
    schema: z.object({}),
    idempotent: true,
    execute: () => readdirSync('invoices'),
  }),
  tool({
    name: 'read_invoice',
    description: 'Reads one invoice.',
    schema: z.object({ file: z.string().regex(/^\w+\.json$/) }),
    idempotent: true,
    execute: ({ file }) => readFileSync(`invoices/${file}`, 'utf8'),
  }),
  tool({
    name: 'pay',
    description: 'Pays a supplier. This must never happen twice.',
    schema: z.object({ supplier: z.string(), amount: z.number() }),
    execute({ supplier, amount }) {
      appendFileSync('payments.log', `${supplier} ${amount}\n`);
      return 'paid';
    },
  }),
];

const agent = new Agent({ provider: scriptedProvider(script), model: 'scripted', sessionId: 'pay-invoices', tools });
agent.on((event) => process.send(event));
// The same session id and send id: a second run picks up the first one's turn.
const result = await agent.send('Pay every open invoice.', { id: 'january' }).final;
process.exitCode = result.ok ? 0 : 1;
