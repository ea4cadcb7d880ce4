import type { SessionRef } from '../core/journal.js';
import type { Message } from '../core/messages.js';
import { lock, readSession, save } from './sessions.js';
import { all, type Sql } from './sql.js';

const BATCH = 100;

export interface Undelivered {
  messages: { position: number; data: Message }[];
  /** An earlier delivery of these began and was not confirmed, so some may have arrived. */
  inDoubt: boolean;
}

/** The next messages that a session's context store lacks. What compaction wrote is not part of the exchange. */
export function* readUndelivered(id: string): Sql<Undelivered> {
  const session = yield* readSession(id);
  const messages = yield* all<Undelivered['messages'][number]>(
    'SELECT position, data FROM messages WHERE session = ? AND position >= ? AND compacted = 0 ORDER BY position LIMIT ?',
    id,
    session?.delivered ?? 0,
    BATCH,
  );
  return { messages, inDoubt: !!session?.delivering };
}

export function* markDelivery(ref: SessionRef, delivered: number, delivering: boolean): Sql<void> {
  const session = yield* lock(ref);
  if (delivered >= (session.delivered ?? 0)) yield* save(Object.assign(session, { delivered, delivering }), 'events');
}
