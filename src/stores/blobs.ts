import { listedStateOf, type StoredSession } from './sessions.js';
import { all, content, first, run, type Sql } from './sql.js';

/** Covers a payload that was stored before a run started and reached it afterwards, and clocks that differ. */
const GRACE_MS = 60 * 60 * 1000;

export function* putBlob(session: string, hash: string, data: string): Sql<void> {
  yield* run(
    'INSERT INTO blobs VALUES (?, ?, ?, ?) ON CONFLICT (session, hash) DO UPDATE SET used_at = excluded.used_at',
    session,
    hash,
    Date.now(),
    content(data),
  );
}

export function* getBlob(session: string, hash: string): Sql<string | undefined> {
  return (yield* first<{ data: string }>('SELECT data FROM blobs WHERE session = ? AND hash = ?', session, hash))?.data;
}

/**
 * Deletes what only Temporal's closed runs refer to: blobs from before a session's present run, and the long texts of
 * sends that never began. A run stores again whatever blobs it takes over from the one before.
 */
export function* collectGarbage(): Sql<void> {
  const before = Date.now() - GRACE_MS;
  const owners = yield* all<{ data: StoredSession }>(
    `SELECT data FROM sessions WHERE id IN (
       SELECT session FROM blobs WHERE used_at < ? UNION SELECT session FROM texts WHERE uses = 0 AND used_at < ?)`,
    before,
    before,
  );
  for (const { data: session } of owners) {
    const isClosed = listedStateOf(session) === 'closed' && session.updatedAt < before;
    const deadBefore = isClosed ? before : session.runStartedAt - GRACE_MS;
    yield* run('DELETE FROM blobs WHERE session = ? AND used_at < ?', session.id, deadBefore);
    if (isClosed) yield* run('DELETE FROM texts WHERE session = ? AND uses = 0 AND used_at < ?', session.id, before);
  }
}
