import type { TurnEventBody } from '../core/events.js';
import { errorResult, type Message, type ToolCallPart } from '../core/messages.js';
import type { CallInput, CallResult, Remains } from '../core/steps.js';
import { addUsage, noUsage, type Stats } from '../core/usage.js';
import { appendEvents } from './event-log.js';
import { lock, readSession, save, type StoredSession } from './sessions.js';
import { all, content, first, run, type Sql } from './sql.js';

/** A claim that has not been renewed for this long belongs to a process that is gone. */
export const LEASE_MS = 3000;

interface Entry {
  call: ToolCallPart;
  /** How often the tool was started, and how often it asked to be retried. */
  runs: number;
  failures: number;
  /** Set while a run is under way, or was when its process died. */
  leaseUntil?: number;
  /** What its runs have reported so far. */
  usage?: Stats;
  result?: CallResult;
}

export type CallState =
  | { type: 'sealed' }
  | { type: 'finished'; result: CallResult }
  | { type: 'running' }
  | { type: 'free' | 'lost'; runs: number; failures: number; usage?: Stats };

function* readEntry({ session, step, position, call }: CallInput): Sql<Entry> {
  const row = yield* first<{ data: Entry }>(
    'SELECT data FROM calls WHERE session = ? AND step = ? AND position = ?',
    session.id,
    step,
    position,
  );
  return row?.data ?? { call, runs: 0, failures: 0 };
}

function* writeEntry({ session, step, position }: CallInput, entry: Entry): Sql<void> {
  yield* run(
    'INSERT INTO calls VALUES (?, ?, ?, ?) ON CONFLICT (session, step, position) DO UPDATE SET data = excluded.data',
    session.id,
    step,
    position,
    content(entry),
  );
}

export function isSealed(session: StoredSession | undefined, input: CallInput): boolean {
  return session?.incarnation !== input.session.incarnation || input.step <= session.sealed;
}

export function* inspectCall(input: CallInput): Sql<CallState> {
  if (isSealed(yield* readSession(input.session.id), input)) return { type: 'sealed' };
  const { runs, failures, leaseUntil, usage, result } = yield* readEntry(input);
  if (result) return { type: 'finished', result };
  if (leaseUntil && leaseUntil > Date.now()) return { type: 'running' };
  return { type: leaseUntil ? 'lost' : 'free', runs, failures, usage };
}

/** Changes a call's entry and tells readers, unless the step is sealed, the call has finished or `change` declines. */
function* update(input: CallInput, events: TurnEventBody[], change: (entry: Entry) => Entry | false): Sql<boolean> {
  const session = yield* lock(input.session);
  const entry = yield* readEntry(input);
  const changed = !isSealed(session, input) && !entry.result && change(entry);
  if (!changed) return false;
  yield* writeEntry(input, changed);
  if (session.parent && changed.result?.usage) session.billed = addUsage(session.billed, changed.result.usage);
  yield* appendEvents(session, input.turnId, events);
  if (events.length) yield* save(session, 'events');
  return true;
}

const leased = (entry: Entry): Entry => ({ ...entry, leaseUntil: Date.now() + LEASE_MS });

/** Takes the right to make run number `runNumber`. Of all who ask for one number, only the first gets it. */
export function claimCall(input: CallInput, runNumber: number, parameters: Record<string, unknown>): Sql<boolean> {
  const running: TurnEventBody = { type: 'action:running', partId: input.plan.partId, parameters };
  return update(input, [running], (entry) => entry.runs === runNumber - 1 && leased({ ...entry, runs: runNumber }));
}

/** Renews a run's claim, and writes its progress and usage. */
export function renewCall(input: CallInput, runNumber: number, events: TurnEventBody[], usage?: Stats): Sql<boolean> {
  return update(
    input,
    events,
    (entry) => entry.runs === runNumber && !!entry.leaseUntil && leased({ ...entry, usage }),
  );
}

/** Frees a call whose run is safe to repeat. */
export function releaseCall(input: CallInput, runNumber: number): Sql<boolean> {
  return update(
    input,
    [],
    ({ call, runs, failures, usage }) => runs === runNumber && { call, runs, usage, failures: failures + 1 },
  );
}

/** Records a result, unless someone else has started or finished the call since the caller saw `runs` runs. */
export function recordCall(input: CallInput, runs: number, result: CallResult, events: TurnEventBody[]): Sql<boolean> {
  return update(input, events, (entry) => entry.runs === runs && { ...entry, result });
}

/** A step's calls, and what those with no result have reported. */
export function* readCalls(id: string, step: number): Sql<{ calls: Remains['calls']; unfinished: Stats }> {
  const rows = yield* all<{ position: number; data: Entry }>(
    'SELECT position, data FROM calls WHERE session = ? AND step = ?',
    id,
    step,
  );
  return {
    calls: Object.fromEntries(rows.map(({ position, data }) => [position, data.result ?? null])),
    unfinished: rows.reduce((total, { data }) => (data.result ? total : addUsage(total, data.usage)), noUsage()),
  };
}

/** The calls of a step that was never committed, with their results, as messages. The model must not make them again. */
export function* readUncommittedCalls(id: string, messageId: string): Sql<Message[]> {
  const rows = yield* all<{ data: Entry }>('SELECT data FROM calls WHERE session = ? ORDER BY step, position', id);
  if (!rows.length) return [];
  const unknown = {
    type: 'outcome_unknown',
    message: 'The session was ended while this call ran. It may have taken effect.',
  };
  return [
    { role: 'assistant', id: messageId, content: rows.map(({ data }) => data.call), finishReason: 'tool_use' },
    {
      role: 'tool',
      id: `${messageId}.results`,
      content: rows.map(({ data }) => data.result?.result ?? errorResult(data.call, unknown)),
    },
  ];
}

/** A sealed step refuses every claim, so its entries are no longer needed to prevent a repeat. */
export function* forgetCalls(id: string, step: number): Sql<void> {
  yield* run('DELETE FROM calls WHERE session = ? AND step <= ?', id, step);
}
