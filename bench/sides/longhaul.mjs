import { randomBytes } from 'node:crypto';
import { z } from 'zod';
import { connect } from '../../dist/client/index.js';
import { Agent, loadFile, openaiCompatible, promptCompactor, startWorker, tool } from '../../dist/index.js';
import { baseURL, read, RESULT_BYTES, serve } from './serve.mjs';

const reader = { description: 'Reads a line.', schema: z.object({ line: z.number() }) };
const readNoise = async () => randomBytes(RESULT_BYTES).toString('base64').slice(0, RESULT_BYTES);
const base = {
  provider: openaiCompatible({ baseURL, apiKey: 'none' }),
  model: 'bench',
  maxSteps: Infinity,
  tools: [tool({ ...reader, name: 'read', execute: read }), tool({ ...reader, name: 'readNoise', execute: readNoise })],
};
// The peers keep the whole conversation, so the usual agent has room for it too.
const agents = { whole: { ...base, contextWindow: 1_000_000 }, compacting: { ...base, compaction: promptCompactor() } };

const isInline = process.argv[2] === 'inline';
if (!isInline) await startWorker({ agents });
const client = connect();

const sessionOf = ({ id, agent = 'whole' }) =>
  isInline ? new Agent({ ...agents[agent], sessionId: id }) : client.session(id, { agent });

async function messageOf(task) {
  const text = JSON.stringify(task);
  if (!task.file) return text;
  return [
    { type: 'text', text },
    { type: 'file', file: await loadFile(task.file) },
  ];
}

serve({
  async run(task) {
    const result = await sessionOf(task).send(await messageOf(task)).final;
    if (!result.ok) throw new Error(result.error.message);
  },
  /** An inline agent's session goes on only when a process asks for it. */
  async resume(task) {
    for (const handle of await sessionOf(task).resume()) handle.final.catch(() => {});
  },
});
