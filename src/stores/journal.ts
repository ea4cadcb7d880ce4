import type { Turn, TurnPart } from '../core/events.js';
import type { Journal, JournalEntry, SessionRef } from '../core/journal.js';
import { textOf, type UserMessage } from '../core/messages.js';
import { addUsage } from '../core/usage.js';
import { appendMessages, readConversation, replaceConversation } from './archive.js';
import { collectBlobs } from './blobs.js';
import { resetSendBudget } from './budgets.js';
import { appendEvents, coalesce } from './event-log.js';
import { forgetCalls } from './ledger.js';
import { keepRequest, reopenOutcome, writeOutcome } from './outcomes.js';
import { billOf, lock, save, type StoredSession } from './sessions.js';
import type { Sql } from './sql.js';

/** Applies the entries that the store does not have yet. */
export function* applyJournal(ref: SessionRef, journal: Journal): Sql<void> {
  const session = yield* lock(ref);
  const fresh = journal.seq - session.seq;
  if (fresh <= 0) return;
  if (fresh > journal.entries.length) throw new Error(`The store has lost part of session "${ref.id}"`);
  for (const entry of journal.entries.slice(-fresh)) yield* applyEntry(session, entry);
  if (journal.runStartedAt > session.runStartedAt) yield* collectBlobs(session.id, journal.runStartedAt);
  // Usage that grows while a step stays open is that step's reply.
  if (session.writer && journal.usage.in > session.usage.in) session.writer.isCounted = true;
  const { seq, state, pendingApprovals, queued, stalled, host, usage, workedMs, runStartedAt } = journal;
  Object.assign(session, { seq, state, pendingApprovals, queued, stalled, host, usage, workedMs, runStartedAt });
  yield* save(Object.assign(session, { machine: ref.machine, sentAt: undefined }), 'control');
}

export function* applyEntry(session: StoredSession, entry: JournalEntry): Sql<void> {
  switch (entry.type) {
    case 'turn': {
      const { turnId, at, fingerprint, message, request, isRetry } = entry;
      const start = new Date(at).toISOString();
      session.turn = { id: turnId, from: session.nextOffset, at, fingerprint };
      if (isRetry) yield* reopenOutcome(session.id, turnId);
      if (message || !isRetry) resetSendBudget(session);
      if (request) yield* keepRequest(session.id, turnId, request);
      if (message) {
        const turn = userTurn(message, start);
        yield* appendMessages(session, [message]);
        yield* appendEvents(session, turn.id, [{ type: 'turn:user', turn }]);
      }
      return yield* appendEvents(session, turnId, [{ type: 'turn:start', timing: { start } }]);
    }
    case 'step':
      if (session.writer) yield* coalesce(session, session.writer.from);
      if (session.parent) session.billed = addUsage(session.billed, billOf(session.writer));
      session.writer = undefined;
      session.sealed = Math.max(session.sealed, entry.step);
      yield* forgetCalls(session.id, entry.step);
      return yield* appendMessages(session, entry.messages);
    case 'steer': {
      const { id = '', content } = entry.message;
      yield* appendMessages(session, [entry.message]);
      return yield* appendEvents(session, session.turn!.id, [
        { type: 'part:start', part: { id, type: 'steer', text: textOf(content) } },
      ]);
    }
    case 'replace':
      return yield* replaceConversation(session, entry.items);
    case 'events':
      return yield* appendEvents(session, session.turn?.id ?? '', entry.events);
    case 'outcome': {
      let { outcome } = entry;
      if (entry.quotesLastMessage && outcome.ok) {
        const [last] = yield* readConversation(session.id, session, session.length - 1);
        outcome = { ...outcome, response: last?.role === 'assistant' ? textOf(last.content) : '' };
      }
      return yield* writeOutcome(session, { ...entry, outcome });
    }
  }
}

function userTurn({ id = '', content, metadata }: UserMessage, start: string): Turn {
  const given = typeof content === 'string' ? [{ type: 'text' as const, text: content }] : content;
  const parts = given.map((part, index): TurnPart => ({ ...part, id: `${id}.${index}` }));
  return { id, owner: 'user', status: 'complete', parts, metadata, timing: { start, end: start } };
}
