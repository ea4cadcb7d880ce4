// Usage: npm run memory -- steps [20000] | sessions [1000]
// One worker on a 512 MB heap, with the scripted provider and 4 KB tool results.
import assert from 'node:assert/strict';
import { mkdtempSync, readdirSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { startWorker, tool } from 'longhaul';
import { connect } from 'longhaul/client';
import { scriptedProvider } from 'longhaul/testing';
import { z } from 'zod';

const [mode = 'steps', size = mode === 'steps' ? 20_000 : 1000] = process.argv.slice(2);
const count = Number(size);
const home = mkdtempSync(join(tmpdir(), 'longhaul-memory-'));
const megabytes = (bytes) => Math.round(bytes / 2 ** 20);
const samples = [];
let [steps, since] = [0, performance.now()];

function sample() {
  const ms = performance.now() - since;
  globalThis.gc();
  const { heapUsed, rss } = process.memoryUsage();
  const stored = readdirSync(home).filter((name) => name.startsWith('store.db'));
  samples.push({
    steps,
    msPerStep: +(ms / (steps - (samples.at(-1)?.steps ?? 0))).toFixed(1),
    heapMB: megabytes(heapUsed),
    residentMB: megabytes(rss),
    storeMB: megabytes(stored.reduce((sum, name) => sum + statSync(join(home, name)).size, 0)),
  });
  console.log(JSON.stringify(samples.at(-1)));
  since = performance.now();
}

function reply({ messages, tools }) {
  if (!tools.length) return 'A summary of the work so far.';
  const isDone = mode === 'steps' ? steps >= count : messages.length > 1;
  if (isDone) return 'Done.';
  if (++steps % (count / 10) === 0) sample();
  return { toolCalls: [{ name: 'read0', input: { line: steps } }], usage: { in: messages.length * 500, out: 10 } };
}

const tools = Array.from({ length: mode === 'steps' ? 1 : 100 }, (_, index) =>
  tool({
    name: `read${index}`,
    description: 'Reads a line.',
    schema: z.object({ line: z.number() }),
    execute: ({ line }) => `${line}`.padEnd(4096, ' data'),
  }),
);
const options = { home, address: '', store: join(home, 'store.db') };
const provider = scriptedProvider(reply, { record: false });
const worker = await startWorker(
  { agents: { a: { provider, model: 'scripted', tools, maxSteps: Infinity } } },
  options,
);
const client = connect(options);
since = performance.now();
const send = (_, index) => client.session(`s${index}`, { agent: 'a' }).send('Read on.').final;
const results = await Promise.all(Array.from({ length: mode === 'steps' ? 1 : count }, send));
await client.close();
await worker.stop();
rmSync(home, { recursive: true, force: true, maxRetries: 5 });

assert.deepEqual(
  results.filter(({ response }) => response !== 'Done.'),
  [],
);
if (mode === 'steps') assert.ok(samples.at(-1).residentMB < samples[2].residentMB * 1.2, 'Memory grows');
console.log(
  `${results.length} sessions finished. Peak resident memory: ${Math.round(process.resourceUsage().maxRSS / 1024)} MB.`,
);
