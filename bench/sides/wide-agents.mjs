import { fileURLToPath } from 'node:url';
import { z } from 'zod';
import { createAgentTool, MCP, promptCompactor, tool } from '../../dist/index.js';
import { scriptedProvider } from '../../dist/testing/index.js';
import { read } from './serve.mjs';

/** The message `NAME COUNT` makes that many calls of that tool, one in each step. */
function script({ messages, tools }) {
  if (!tools.length) return 'A summary.';
  const start = messages.findLastIndex(({ role }) => role === 'user');
  const [name, count] = messages[start].content.split(' ');
  const line = (messages.length - start - 1) / 2;
  if (messages.at(-1).content[0].isError) throw new Error(messages.at(-1).content[0].content);
  const input = { helper: { task: 'none 0' }, everything_echo: { message: 'hello' } }[name] ?? { line };
  return line < count ? { toolCalls: [{ name, input }] } : 'Done.';
}

const reader = { description: 'Reads a line.', schema: z.object({ line: z.number() }), execute: read };
const everything = new URL('../../node_modules/@modelcontextprotocol/server-everything/dist/index.js', import.meta.url);
const base = { provider: scriptedProvider(script, { record: false }), model: 'bench', maxSteps: Infinity };

export const plain = {
  ...base,
  compaction: { ...promptCompactor(), triggers: {} },
  tools: [tool({ ...reader, name: 'read', local: true })],
};

export const wide = {
  ...plain,
  mcps: [
    new MCP({
      transport: 'stdio',
      name: 'everything',
      shared: true,
      command: process.execPath,
      args: [fileURLToPath(everything)],
    }),
  ],
  tools: [
    ...plain.tools,
    tool({ ...reader, name: 'gated', needsApproval: true }),
    createAgentTool({ name: 'helper', description: 'Helps.', agent: base }),
  ],
};

export default { agents: { wide } };
