// An agent that does what its message spells out, and an audit of what a session says that it did.
//
// The message "order: work work+ask delegate(work,work)" is a plan named "order", with one word for each step. A word
// names the step's tools, joined by "+". After the last step the model answers "order is done."
import { appendFileSync, readFileSync } from 'node:fs';
import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';

export const TOKENS_PER_REPLY = 10;

/** Each has one side effect: a line in the log. */
const TOOLS = {
  work: {},
  ordinary: { local: false },
  ask: { needsApproval: true },
  // These differ from `work` only in what the caller's `onCall` and `onRequest` make of them.
  die: {},
  'die-asking': {},
  hang: {},
  stall: {},
  large: {},
};

export const answerTo = (name) => `${name} is done.`;

function nextStep(messages) {
  const start = messages.findLastIndex(({ role }) => role === 'user');
  const [name, ...words] = messages[start].content.split(/:? /);
  const number = messages.slice(start).filter(({ role }) => role === 'tool').length;
  return { name, number, word: words[number] };
}

function callFor(word, label) {
  const [, name, argument] = /^([\w-]+)(?:\((.*)\))?$/.exec(word);
  if (name === 'delegate') return { name, input: { task: `${label}: ${argument.replaceAll(',', ' ')}` } };
  return { name, input: name === 'sleep' ? { seconds: Number(argument) } : { label } };
}

/**
 * `library` is what "longhaul" and "longhaul/testing" export, of any release. `onRequest` runs before the model replies,
 * and `onCall` after a tool's side effect. What either returns replaces the reply or the result.
 */
export function planAgent(library, { log, onRequest, onCall, hasResultHook }) {
  const note = (entry) => appendFileSync(log, `${JSON.stringify(entry)}\n`);

  function script({ messages }) {
    const { name, number, word } = nextStep(messages);
    const replaced = onRequest?.(word);
    if (replaced) return replaced;
    note({ type: 'reply', label: name, number });
    const usage = { in: TOKENS_PER_REPLY, out: 1 };
    const toolCalls = word?.split('+').map((part, position) => callFor(part, `${name}.${number}.${position}`));
    return toolCalls ? { toolCalls, usage } : { text: answerTo(name), usage };
  }

  const tools = Object.entries(TOOLS).map(([name, options]) =>
    library.tool({
      name,
      description: name,
      schema: z.object({ label: z.string() }),
      execute({ label }, { sessionId }) {
        note({ type: 'effect', label });
        return onCall?.(name, sessionId) ?? `did ${label}`;
      },
      ...options,
    }),
  );
  const base = { provider: library.scriptedProvider(script, { record: false }), model: 'planned', tools };
  return {
    ...base,
    tools: [...tools, library.sleep(), library.createAgentTool({ name: 'delegate', description: '', agent: base })],
    onResult: hasResultHook ? ({ id, ok }) => note({ type: 'result', label: id, ok }) : undefined,
  };
}

/** The entries of the plans whose names begin with `prefix`. */
export function readLog(log, prefix = '') {
  const lines = readFileSync(log, 'utf8').split('\n').filter(Boolean);
  return lines.map((line) => JSON.parse(line)).filter(({ label }) => label.startsWith(prefix));
}

export const labelsOf = (entries, kind) => entries.filter(({ type }) => type === kind).map(({ label }) => label);

/** What the store has of a session and, under `subAgents`, of those below it. */
export async function recordsOf(store, id) {
  const events = [];
  for (let page; (page = await store.events(id, (events.at(-1)?.offset ?? -1) + 1)).length;) events.push(...page);
  const below = await store.listSessions({ parent: id });
  const subAgents = await Promise.all(below.map(({ sessionId }) => recordsOf(store, sessionId)));
  return { id, usage: (await store.session(id)).usage, archive: await store.archive(id), events, subAgents };
}

const treeOf = (records) => [records, ...records.subAgents.flatMap(treeOf)];

/** Each call of a conversation, with the result that follows it. */
export function callsOf(archive) {
  return archive.flatMap(({ role, content }, index) => {
    const calls = role === 'assistant' ? content.filter(({ type }) => type === 'tool-call') : [];
    const results = archive[index + 1]?.role === 'tool' ? archive[index + 1].content : [];
    return calls.map(({ id, name, parameters }) => ({
      name,
      label: parameters.label,
      result: results.find((result) => result.id === id),
    }));
  });
}

/** Compares the records of a session that is at rest with its entries in the log. Returns the problems, by kind. */
export function auditPlans(records, entries) {
  const sessions = treeOf(records);
  const effects = labelsOf(entries, 'effect');
  const calls = sessions.flatMap(({ archive }) => callsOf(archive));
  const succeeded = ({ result }) => result && !result.isError;
  const mayHaveRun = (call) => succeeded(call) || /may or may not have taken effect/.test(call.result?.content);
  const isTold = (effect) => calls.some((call) => call.label === effect && mayHaveRun(call));

  return {
    repeatedEffects: effects.filter((label, index) => effects.indexOf(label) < index),
    untoldEffects: effects.filter((label) => !isTold(label)),
    wrongRecords: [
      ...calls.filter(({ result }) => !result).map(({ name, label }) => `${name} ${label} has no result`),
      ...calls
        .filter((call) => call.label && succeeded(call) && !effects.includes(call.label))
        .map(({ label }) => `${label} is reported, but never ran`),
      ...sessions.flatMap(eventProblems),
      ...usageProblems(records, entries),
    ],
  };
}

export const NO_PROBLEMS = { repeatedEffects: [], untoldEffects: [], wrongRecords: [] };

function eventProblems({ id, events }) {
  const bounds = events.filter(({ type }) => type === 'turn:start' || type === 'turn:end');
  const seen = bounds.map(({ type, turnId }) => `${type} ${turnId}`);
  const turns = [...new Set(bounds.map(({ turnId }) => turnId))];
  const expected = turns.flatMap((turn) => [`turn:start ${turn}`, `turn:end ${turn}`]);
  return isDeepStrictEqual(seen, expected) ? [] : [`${id} has the events ${seen.join(', ')}`];
}

/** A reply that died with its worker, before the store had it, cannot be counted. */
function usageProblems(records, entries) {
  const isWholeReply = ({ role, finishReason }) => role === 'assistant' && finishReason !== 'cancelled';
  const kept = treeOf(records).flatMap(({ archive }) => archive.filter(isWholeReply)).length;
  const given = labelsOf(entries, 'reply').length;
  const counted = records.usage.in / TOKENS_PER_REPLY;
  if (counted >= kept && counted <= given) return [];
  return [`${records.id} counts ${counted} replies, where ${given} were given and ${kept} kept`];
}
