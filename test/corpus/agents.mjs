import { setTimeout as pause } from 'node:timers/promises';
import { createAgentTool, RetryableToolError, sleep, tool, ToolFatalError } from 'longhaul';
import { scriptedProvider } from 'longhaul/testing';
import { z } from 'zod';

const define = (name, execute, options) =>
  tool({ name, description: name, schema: z.looseObject({}), execute, ...options });
const calls = (...names) => ({ toolCalls: names.map((name) => ({ name })) });
const failed = new Set();
const isFirst = (key) => !failed.has(key) && failed.add(key);

/** The first reply to each message. Any other message names the tool to call. */
const REPLIES = {
  plain: () => 'Hello.',
  parallel: () => calls('work', 'work', 'missing'),
  overloaded: () => (isFirst('overloaded') ? { text: 'Hel', cut: true } : 'Hello.'),
  down: () => ({ error: { status: 529, retryAfterMs: 60_000 } }),
  rejected: () => ({ error: { status: 401 } }),
  unpaid: () => (isFirst('unpaid') ? { error: { status: 402 } } : 'Hello.'),
  refused: () => (isFirst('refused') ? { error: { status: 400 } } : 'Hello.'),
  overflow: () => (isFirst('overflow') ? { error: { status: 400, message: 'prompt is too long' } } : 'Hello.'),
  truncated: () => ({ ...calls('work'), stopReason: 'max_tokens' }),
  paused: () => ({ text: 'Wait.', stopReason: 'pause_turn' }),
  stall: () => ({ text: 'Hel', stall: true }),
  long: () => calls('work'),
  nap: () => ({ toolCalls: [{ name: 'sleep', input: { seconds: 1 } }] }),
  sleep: () => ({ toolCalls: [{ name: 'sleep', input: { seconds: 3600 } }] }),
  child: () => ({ toolCalls: [{ name: 'work' }, { name: 'helper', input: { task: 'gated' } }] }),
};

function script({ messages }) {
  const { role, content } = messages.at(-1);
  if (role === 'user') return REPLIES[content]?.() ?? calls(content);
  return messages[0].content === 'long' && messages.length < 30 ? calls('work') : 'Done.';
}

const base = {
  provider: scriptedProvider(script),
  model: 'scripted',
  tools: [
    define('work', () => 'worked'),
    define('large', () => 'x'.repeat(1_500_000)),
    define('local', () => 'worked', { local: true }),
    define('slow', () => pause(1500, 'worked'), { local: true }),
    define('pinned', () => 'worked', { pinned: true }),
    define('flaky', () => (isFirst('flaky') ? Promise.reject(new RetryableToolError('Busy.')) : 'worked')),
    define('fatal', () => Promise.reject(new ToolFatalError('Broken.'))),
    define('gated', () => 'worked', { needsApproval: true }),
    define('expiring', () => 'worked', { needsApproval: true, approvalTimeout: 200 }),
    sleep(),
  ],
};

export const agents = {
  a: {
    ...base,
    tools: [...base.tools, createAgentTool({ name: 'helper', description: '', agent: base })],
    compaction: { compact: ({ messages }) => ({ messages: messages.slice(0, 1) }) },
    budget: { steps: 100 },
    onResult() {},
    onApproval() {},
  },
};

async function eventsOf(store, id, from = 0) {
  const page = await store.events(id, from);
  return page.length ? [...page, ...(await eventsOf(store, id, page.at(-1).offset + 1))] : [];
}

/** What users can read of every session in a store. */
export async function contentsOf(store) {
  const sessions = await store.listSessions({ limit: 1000 });
  const read = async (summary) => ({
    summary,
    archive: await store.archive(summary.sessionId),
    events: await eventsOf(store, summary.sessionId),
  });
  return JSON.parse(JSON.stringify(await Promise.all(sessions.map(read))));
}
