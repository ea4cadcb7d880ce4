import { randomBytes, randomUUID } from 'node:crypto';
import { LonghaulError } from '../core/errors.js';
import { content, first, run, type Sql } from './sql.js';

/** Migration N takes the schema from version N to N + 1. Released ones never change: add another. */
const MIGRATIONS: string[][] = [
  [
    `CREATE TABLE sessions (
       id TEXT PRIMARY KEY, agent TEXT, parent TEXT, state TEXT NOT NULL, updated_at BIGINT NOT NULL,
       data TEXT NOT NULL)`,
    'CREATE INDEX sessions_by_activity ON sessions (parent, updated_at, id)',
    `CREATE TABLE messages (
       session TEXT NOT NULL, position BIGINT NOT NULL, compacted INTEGER NOT NULL, data TEXT NOT NULL,
       PRIMARY KEY (session, position))`,
    `CREATE TABLE epochs (
       session TEXT NOT NULL, epoch BIGINT NOT NULL, data TEXT NOT NULL, PRIMARY KEY (session, epoch))`,
    `CREATE TABLE events (
       session TEXT NOT NULL, next_offset BIGINT NOT NULL, first_offset BIGINT NOT NULL, data TEXT NOT NULL,
       PRIMARY KEY (session, next_offset))`,
    `CREATE TABLE outcomes (
       session TEXT NOT NULL, id TEXT NOT NULL, data TEXT NOT NULL, PRIMARY KEY (session, id))`,
    `CREATE TABLE calls (
       session TEXT NOT NULL, step BIGINT NOT NULL, position BIGINT NOT NULL, data TEXT NOT NULL,
       PRIMARY KEY (session, step, position))`,
    `CREATE TABLE blobs (
       session TEXT NOT NULL, hash TEXT NOT NULL, used_at BIGINT NOT NULL, data TEXT NOT NULL,
       PRIMARY KEY (session, hash))`,
  ],
];

export interface StoreIdentity {
  id: string;
  /** Signs what only a program with access to the store may send. */
  secret: string;
}

export function* migrate(): Sql<StoreIdentity> {
  yield* run('CREATE TABLE IF NOT EXISTS store (version BIGINT NOT NULL, data TEXT NOT NULL)');
  const found = yield* first<{ version: number; data: StoreIdentity }>('SELECT version, data FROM store');
  const version = found?.version ?? 0;
  if (version > MIGRATIONS.length) {
    const versions = `schema version ${version}, and this Longhaul knows up to ${MIGRATIONS.length}`;
    throw new LonghaulError('STORE_TOO_NEW', `The store has ${versions}. Upgrade Longhaul.`);
  }
  for (const statement of MIGRATIONS.slice(version).flat()) yield* run(statement);
  const identity = found?.data ?? { id: randomUUID(), secret: randomBytes(32).toString('hex') };
  if (!found) yield* run('INSERT INTO store VALUES (?, ?)', MIGRATIONS.length, content(identity));
  else if (version < MIGRATIONS.length) yield* run('UPDATE store SET version = ?', MIGRATIONS.length);
  return identity;
}
