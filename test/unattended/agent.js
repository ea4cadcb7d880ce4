import { createAgentTool, sleep, tool } from 'longhaul';
import { scriptedProvider } from 'longhaul/testing';
import { z } from 'zod';

const CALLS = {
  approval: { name: 'gated' },
  sleep: { name: 'sleep', input: { seconds: 86_400 } },
  child: { name: 'helper', input: { task: 'approval' } },
};

/** An agent whose first reply makes a plain call, and one that waits in the way that the message names. */
export function waitingAgent(onEffect, model = 'v1') {
  const effect = (name, options) =>
    tool({
      name,
      description: '',
      schema: z.object({}),
      execute: (_, { idempotencyKey }) => (onEffect(idempotencyKey), 'done'),
      ...options,
    });
  const script = ({ messages }) =>
    messages.length === 1 && CALLS[messages[0].content]
      ? { toolCalls: [{ name: 'plain' }, CALLS[messages[0].content]] }
      : model;
  const base = {
    provider: scriptedProvider(script),
    model,
    tools: [effect('plain'), effect('gated', { needsApproval: true }), sleep()],
  };
  const compaction = { compact: ({ messages }) => ({ messages: messages.slice(1) }) };
  return {
    ...base,
    compaction,
    tools: [...base.tools, createAgentTool({ name: 'helper', description: '', agent: base })],
  };
}
