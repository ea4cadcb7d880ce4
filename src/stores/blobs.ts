import { content, first, run, type Sql } from './sql.js';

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

/** A run stores again whatever it takes over from the one before, so older blobs belong to closed runs only. */
export function* collectBlobs(session: string, runStartedAt: number): Sql<void> {
  yield* run('DELETE FROM blobs WHERE session = ? AND used_at < ?', session, runStartedAt - GRACE_MS);
}
