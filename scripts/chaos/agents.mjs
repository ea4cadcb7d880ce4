import { appendFileSync, writeSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { anthropic, createAgentTool, defineConfig, sleep as sleepTool, tool } from 'longhaul';
import { scriptedProvider } from 'longhaul/testing';
import { z } from 'zod';
import { planAgent } from '../../test/support/plans.mjs';

/** Writes to the ledger first, so that a fault is likely to come between the effect and its result. */
const effect = (name, options) =>
  tool({
    name,
    description: name,
    schema: z.object({ order: z.string() }),
    async execute({ order }, { idempotencyKey }) {
      appendFileSync(process.env.CHAOS_LEDGER, `${JSON.stringify({ name, order, idempotencyKey })}\n`);
      await sleep(400);
      return 'done';
    },
    ...options,
  });

const base = {
  provider: anthropic({ baseURL: process.env.CHAOS_MODEL, apiKey: 'scripted' }),
  model: 'claude-sonnet-5-5',
  retry: { stallTimeout: 3000 },
  tools: [effect('charge'), effect('refund', { needsApproval: true }), effect('lookup', { idempotent: true })],
};

function dieIfAsked(name, sessionId) {
  if (name !== 'die') return;
  writeSync(process.stdout.fd, `Killed by ${sessionId}\n`);
  process.kill(process.pid, 'SIGKILL');
}

const library = { createAgentTool, scriptedProvider, sleep: sleepTool, tool };

export default defineConfig({
  agents: {
    clerk: { ...base, tools: [...base.tools, createAgentTool({ name: 'deputy', description: '', agent: base })] },
    runner: planAgent(library, { log: process.env.CHAOS_RUNNER_LOG, onCall: dieIfAsked }),
  },
});
