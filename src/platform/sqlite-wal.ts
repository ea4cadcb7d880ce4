import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import type Database from 'libsql';

const require = createRequire(import.meta.url);

/** A process that was just killed holds its locks for a moment longer. */
const WAIT_FOR_LOCKS_MS = 2000;

/**
 * Moves a database's write-ahead log into it, and empties the log. Until then, both may hold old copies of rows that
 * were deleted. A failure loses nothing, and leaves the work to the next call.
 */
export function emptyWriteAheadLog(path: string): void {
  if (!existsSync(path) || !existsSync(`${path}-wal`)) return;
  const Sqlite = require('libsql') as typeof Database;
  let db: Database.Database | undefined;
  try {
    db = new Sqlite(path);
    db.exec(`PRAGMA busy_timeout = ${WAIT_FOR_LOCKS_MS}; PRAGMA synchronous = FULL; PRAGMA wal_checkpoint(TRUNCATE)`);
  } catch {
    // Whoever opens the database next reports a damaged one.
  } finally {
    db?.close();
  }
}
