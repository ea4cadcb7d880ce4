import { LonghaulError, messageOf } from '../core/errors.js';
import { readArchive, readConversation, readOutcomes } from './archive.js';
import { beginAttempt, failAttempt, interruptStep, writeAttempt } from './attempts.js';
import { getBlob, putBlob } from './blobs.js';
import { eraseSession, listSessions } from './catalogue.js';
import { markDelivery, readUndelivered } from './delivery.js';
import { readEvents } from './event-log.js';
import { applyJournal } from './journal.js';
import { claimCall, inspectCall, recordCall, releaseCall, renewCall } from './ledger.js';
import { openSession, seedSession } from './lifetime.js';
import { migrate, type StoreIdentity } from './schema.js';
import { readSession, topicOf } from './sessions.js';
import type { Access, Database, Sql } from './sql.js';

function createStore(database: Database, identity: StoreIdentity) {
  const as =
    (access: Access) =>
    <Args extends unknown[], Result>(work: (...args: Args) => Sql<Result>) =>
    (...args: Args): Promise<Result> =>
      database.transact(access, work(...args));
  const [read, quick, durable] = [as('read'), as('quick'), as('durable')];

  return {
    ...identity,
    session: read(readSession),
    listSessions: read(listSessions),
    conversation: read(readConversation),
    archive: read(readArchive),
    events: read(readEvents),
    outcomes: read(readOutcomes),

    openSession: durable(openSession),
    seedSession: durable(seedSession),
    eraseSession: durable(eraseSession),
    applyJournal: durable(applyJournal),

    undelivered: read(readUndelivered),
    markDelivery: durable(markDelivery),

    beginAttempt: quick(beginAttempt),
    writeAttempt: quick(writeAttempt),
    failAttempt: quick(failAttempt),
    interruptStep: durable(interruptStep),

    inspectCall: read(inspectCall),
    claimCall: durable(claimCall),
    renewCall: quick(renewCall),
    releaseCall: quick(releaseCall),
    // If power loss takes a result, the claim still stands, and the call is not repeated blindly.
    recordCall: quick(recordCall),

    putBlob: durable(putBlob),
    getBlob: read(getBlob),

    watch: (kind: 'events' | 'control', id: string, listener: () => void) =>
      database.watch(topicOf(kind, id), listener),
    watchAll(id: string, listener: () => void): () => void {
      const stops = [topicOf('events', id), topicOf('control', id)].map((topic) => database.watch(topic, listener));
      return () => stops.forEach((stop) => stop());
    },
    close: () => database.close(),
  };
}

/** The event log, the archive of messages and outcomes, the tool ledger and blobs. */
export type Store = ReturnType<typeof createStore>;

export async function openStore(location: string): Promise<Store> {
  let database: Database | undefined;
  try {
    const { openSqlite } = await import('./sqlite.js');
    database = await openSqlite(location);
    return createStore(database, await database.transact('quick', migrate()));
  } catch (cause) {
    await database?.close();
    if (cause instanceof LonghaulError) throw cause;
    const message = `Cannot open the store ${location} (${messageOf(cause)}). Set LONGHAUL_STORE to a file that you can write to.`;
    throw new LonghaulError('STORE_UNAVAILABLE', message, { cause });
  }
}
