import { randomUUID } from 'node:crypto';
import { onTestFinished } from 'vitest';
import { noUsage } from '../../src/core/usage.js';
import { openStore } from '../../src/stores/store.js';

export async function open(location) {
  const store = await openStore(location);
  onTestFinished(() => store.close());
  return store;
}

export const user = (content) => ({ role: 'user', id: 'user', content });
export const step = (number, ...texts) => ({ type: 'step', step: number, messages: texts.map(user) });
export const TURN = { type: 'turn', turnId: 'turn', at: 0 };
export const claim = (number) => ({ number, process: `process ${number}` });
export const partStart = (id) => ({ type: 'part:start', part: { id, type: 'text', text: '' } });
export const delta = (text) => ({ type: 'text:delta', partId: 'part', delta: text });
export const times = (count, work) => Promise.all(Array.from({ length: count }, (_, index) => work(index)));

export const journal = (entries, rest = {}) => ({
  seq: entries.length,
  entries,
  state: 'running',
  pendingApprovals: [],
  usage: noUsage(),
  runStartedAt: 1,
  ...rest,
});

/** Opens a session, and returns the inputs that its activities would have. */
export async function begin(store, identity = {}) {
  const ref = { id: randomUUID(), incarnation: 'first', ...identity };
  await store.openSession(ref, 1);
  const input = { session: ref, turnId: 'turn', step: 1 };
  const attempt = (number) => ({ ...input, attemptId: `attempt ${number}`, process: `process ${number}` });
  return {
    id: ref.id,
    ref,
    attempt,
    /** Begins a turn, whose one event is at offset 0, and an attempt of its first step. */
    beginAttempt: async (number, on = store) => {
      const begun = { journal: journal([TURN]), conversation: { epoch: 0, length: 0 } };
      return (await on.beginAttempt({ ...attempt(number), ...begun }, number > 1)).state;
    },
    call: { ...input, position: 0, call: { type: 'tool-call', id: 'call', name: 'pay' }, plan: { partId: 'action' } },
  };
}

export async function wholeLog(store, id, from = 0) {
  const events = [];
  for (let page; (page = await store.events(id, from + events.length)).length;) events.push(...page);
  return events;
}
