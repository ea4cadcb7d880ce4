import type { TurnEvent, TurnEventBody } from '../core/events.js';
import { fingerprint } from '../core/json.js';
import type { AssistantPart } from '../core/messages.js';
import type { KeptRepair } from '../core/repairs.js';
import type { Remains, StepInput } from '../core/steps.js';
import { Transcript } from '../core/transcript.js';
import { addUsage, type Stats } from '../core/usage.js';
import { appendEvents, readTail } from './event-log.js';
import { readCalls } from './ledger.js';
import { billOf, lock, lockById, save, type StoredSession, type Writer } from './sessions.js';
import { all, type Sql } from './sql.js';

const REMEMBERED_NOTICES = 100;

export interface Attempt extends StepInput {
  dispatch: number;
  attempt: number;
}

/** Whether an attempt may still write: its step is open, and no later attempt has begun. */
export function holdsStep(
  session: StoredSession | undefined,
  { session: ref, step, dispatch, attempt }: Attempt,
): boolean {
  if (session?.incarnation !== ref.incarnation || step <= session.sealed) return false;
  return session.writer?.dispatch === dispatch && session.writer.attempt === attempt;
}

const startedParts = (events: TurnEvent[]) =>
  events.flatMap((event) => (event.type === 'part:start' ? event.part : []));

/** The parts that the writer has shown and not voided. */
function* shownParts({ id }: StoredSession, writer: Writer) {
  return writer.failed ? [] : startedParts(yield* readTail(id, writer.from));
}

/** Makes an attempt the step's one writer and voids what the one before wrote. Returns nothing if it is outranked. */
export function* beginAttempt(input: Attempt): Sql<(Writer & { repairs: KeptRepair[] }) | undefined> {
  const { step, dispatch, attempt, turnId } = input;
  const session = yield* lock(input.session);
  const before = session.writer?.step === step ? session.writer : undefined;
  const outranked = before && (before.dispatch - dispatch || before.attempt - attempt) >= 0;
  if (step <= session.sealed || outranked) return;
  const lost = before && !before.failed;
  if (lost) {
    const partIds = (yield* shownParts(session, before)).map(({ id }) => id);
    yield* appendEvents(session, turnId, [
      { type: 'step:reset', partIds, reason: 'The worker was lost.', retryInMs: 0 },
    ]);
  }
  const { failures = 0, failingSince, losses = 0 } = before ?? {};
  const from = session.nextOffset;
  session.writer = {
    step,
    dispatch,
    attempt,
    from,
    failures,
    failingSince,
    losses: losses + (lost ? 1 : 0),
    billedBefore: before && billOf(before),
  };
  yield* save(session, 'control');
  return { ...session.writer, repairs: session.repairs ?? [] };
}

export interface AttemptProgress {
  /** What the attempt has cost so far. */
  billed?: Stats;
  /** All of the session's repairs, if they have changed. */
  repairs?: KeptRepair[];
}

/** Returns false, and writes nothing, if the attempt no longer holds its step. */
export function* writeAttempt(
  input: Attempt,
  events: TurnEventBody[],
  { billed, repairs }: AttemptProgress = {},
): Sql<boolean> {
  const session = yield* lock(input.session);
  if (!holdsStep(session, input)) return false;
  session.writer!.billed = billed;
  session.repairs = repairs ?? session.repairs;
  yield* appendEvents(
    session,
    input.turnId,
    events.filter((event) => isNews(session, event)),
  );
  yield* save(session, 'events');
  return true;
}

/** Every request is adapted in the same way, and readers need to hear of that once. */
function isNews(session: StoredSession, event: TurnEventBody): boolean {
  if (event.type !== 'notice' || event.kind !== 'adapted') return true;
  const mark = fingerprint(event.message);
  if (session.noticed?.includes(mark)) return false;
  session.noticed = [...(session.noticed ?? []), mark].slice(-REMEMBERED_NOTICES);
  return true;
}

/** Voids the attempt's parts and counts its failure. Without `retryInMs`, the failure is final. */
export function* failAttempt(input: Attempt, reason: string, retryInMs?: number, billed?: Stats): Sql<void> {
  const session = yield* lock(input.session);
  if (!holdsStep(session, input)) return;
  const writer = session.writer!;
  const parts = yield* shownParts(session, writer);
  const final = retryInMs === undefined;
  const failed = final ? parts.filter(({ type }) => type === 'compaction') : [];
  const partIds = parts.filter((part) => !failed.includes(part)).map(({ id }) => id);
  const events = failed.map(({ id }): TurnEventBody => ({ type: 'compaction:error', partId: id, error: reason }));
  if (partIds.length || !final) events.push({ type: 'step:reset', partIds, reason, retryInMs });
  yield* appendEvents(session, input.turnId, events);
  writer.billed = billed;
  writer.failed = true;
  writer.failures++;
  writer.failingSince ??= Date.now();
  yield* save(session, 'events');
}

/** Closes a step to its writers, which then abort, and returns what they had done. It gives the same answer again. */
export function* interruptStep(input: StepInput & { streaming: boolean }): Sql<Remains> {
  const session = yield* lock(input.session);
  const { step, turnId } = input;
  const writer = input.streaming && session.writer?.step === step && !session.writer.failed && session.writer;
  const transcript = new Transcript();
  for (const event of writer ? yield* readTail(session.id, writer.from) : []) transcript.apply(event);
  const parts = transcript.getTurn(turnId)?.parts ?? [];
  const content = parts.flatMap((part): AssistantPart[] => {
    if (part.type === 'text' && part.text) return [{ type: 'text', text: part.text }];
    return part.type === 'thinking' ? [{ type: 'thinking', text: part.text, summary: part.summary }] : [];
  });
  const partIds = parts.filter(({ type }) => type === 'action').map(({ id }) => id);
  if (partIds.length) yield* appendEvents(session, turnId, [{ type: 'step:reset', partIds, reason: 'Interrupted.' }]);
  session.sealed = Math.max(session.sealed, step);
  yield* save(session, 'control');
  const { calls, unfinished } = yield* readCalls(session.id, step);
  const model = billOf(session.writer?.step === step ? session.writer : undefined);
  return { content, calls, billed: { model, calls: unfinished } };
}

/** Closes whichever step a sub-agent has open. Returns what the session has cost by itself, and its own sub-agents. */
export function* interruptSubAgent(id: string): Sql<{ billed: Stats; subAgents: string[] }> {
  const session = yield* lockById(id);
  if (session?.writer) {
    session.sealed = Math.max(session.sealed, session.writer.step);
    yield* save(session, 'control');
  }
  const rows = yield* all<{ id: string }>('SELECT id FROM sessions WHERE parent = ?', id);
  return { billed: addUsage(session?.billed, billOf(session?.writer)), subAgents: rows.map((row) => row.id) };
}
