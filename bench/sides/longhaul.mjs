import { z } from 'zod';
import { connect } from '../../dist/client/index.js';
import { Agent, openaiCompatible, startWorker, tool } from '../../dist/index.js';
import { baseURL, read, serve } from './serve.mjs';

const reader = { description: 'Reads a line.', schema: z.object({ line: z.number() }), execute: read };
const config = {
  provider: openaiCompatible({ baseURL, apiKey: 'none' }),
  model: 'bench',
  maxSteps: Infinity,
  tools: [tool({ ...reader, name: 'read' }), tool({ ...reader, name: 'readLocally', local: true, idempotent: true })],
};

const isInline = process.argv[2] === 'inline';
// The peers keep the whole conversation, so `bench` has room for it too. `long` compacts as usual.
if (!isInline) await startWorker({ agents: { bench: { ...config, contextWindow: 1_000_000 }, long: config } });
const client = connect();

serve(async (task) => {
  const session = isInline
    ? new Agent({ ...config, sessionId: task.id })
    : client.session(task.id, { agent: task.agent ?? 'bench' });
  const result = await session.send(JSON.stringify(task)).final;
  if (!result.ok) throw new Error(result.error.message);
});
