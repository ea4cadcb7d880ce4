import { LonghaulError } from '../core/errors.js';
import { identityOf, type SessionRef } from '../core/journal.js';
import type { Message } from '../core/messages.js';
import type { Failure } from '../core/protocol.js';
import { noUsage } from '../core/usage.js';
import { appendMessages } from './archive.js';
import { applyEntry } from './journal.js';
import { readUncommittedCalls } from './ledger.js';
import { lockOrCreate, save, type StoredSession } from './sessions.js';
import type { Sql } from './sql.js';

/** Hands a session to a new workflow. From here on, whatever is left of the one before can write nothing. */
export function* openSession(ref: SessionRef, startedAt: number): Sql<StoredSession & { revived: boolean }> {
  const session = yield* lockOrCreate(ref.id);
  if (session.incarnation !== ref.incarnation) {
    if (startedAt < session.startedAt) throw new LonghaulError('SUPERSEDED', 'A newer workflow owns this session');
    yield* endUnfinishedTurn(session);
    yield* save(
      Object.assign(session, identityOf(ref), {
        incarnation: ref.incarnation,
        startedAt,
        seq: 0,
        state: 'idle',
        pendingApprovals: [],
      }),
      'control',
    );
  }
  return { ...session, revived: session.nextOffset > 0 };
}

/** A terminated workflow leaves its turn open. Running that send again could repeat what its tools did. */
function* endUnfinishedTurn(session: StoredSession): Sql<void> {
  if (!session.turn) return;
  const { id, at, fingerprint } = session.turn;
  const error: Failure = {
    kind: 'model',
    code: 'terminated',
    message: 'The workflow ended in the middle of this turn.',
  };
  const usage = noUsage();
  const timing = { start: new Date(at).toISOString(), end: new Date(session.updatedAt).toISOString() };
  const messages = yield* readUncommittedCalls(session.id, `${id}.terminated`);
  yield* applyEntry(session, { type: 'step', step: session.writer?.step ?? session.sealed, messages });
  yield* applyEntry(session, {
    type: 'events',
    events: [
      { type: 'error', error: { type: error.code, message: error.message } },
      { type: 'turn:end', status: 'error', usage, timing },
    ],
  });
  yield* applyEntry(session, { type: 'outcome', id, fingerprint, outcome: { ok: false, error, usage } });
}

/** Gives a session that has never run its first conversation. Returns false if it has one, or has run. */
export function* seedSession(ref: Omit<SessionRef, 'incarnation'>, messages: Message[], seed: string): Sql<boolean> {
  const session = yield* lockOrCreate(ref.id);
  if (session.nextPosition || session.state !== 'closed') return false;
  yield* appendMessages(session, messages);
  yield* save(Object.assign(session, identityOf(ref), { seed, delivered: messages.length }), 'control');
  return true;
}
