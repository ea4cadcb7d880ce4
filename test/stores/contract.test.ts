import { join } from 'node:path';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { streamEvents } from '../../src/client/event-stream.js';
import { LEASE_MS } from '../../src/stores/ledger.js';
import { openPostgres } from '../../src/stores/postgres.js';
import { all, run } from '../../src/stores/sql.js';
import { openSqlite } from '../../src/stores/sqlite.js';
import { scratch } from '../support/harness.js';
import { freshDatabase, noPostgres } from '../support/postgres.js';
import { begin, delta, journal, open, partStart, step, times, user, wholeLog } from './fixtures.js';

const kinds = [
  { name: 'memory', locate: () => ':memory:' },
  { name: 'SQLite', locate: () => join(scratch(), 'store.db'), driver: openSqlite },
  { name: 'Postgres', locate: freshDatabase, driver: openPostgres, skip: noPostgres },
];

const textsOf = (messages) => messages.map(({ content }) => content);
const idsOf = (sessions) => sessions.map(({ sessionId }) => sessionId);

function setClock(now) {
  const clock = vi.spyOn(Date, 'now').mockReturnValue(now);
  onTestFinished(() => clock.mockRestore());
}

for (const { name, locate, driver, skip } of kinds) {
  describe.skipIf(skip)(`the ${name} store`, () => {
    /** A session, and two connections to its store. The memory store has only one. */
    async function setUp(identity?) {
      const location = await locate();
      const store = await open(location);
      const other = driver ? await open(location) : store;
      const either = (index) => (index % 2 ? store : other);
      return { location, store, other, either, ...(await begin(store, identity)) };
    }

    test('applies each journal entry once, however often and in whatever order journals arrive', async () => {
      const { store, either, id, ref } = await setUp();
      const entries = ['a', 'b', 'c', 'd'].map((text, index) => step(index + 1, text));
      await times(20, (index) => either(index).applyJournal(ref, journal(entries.slice(0, 1 + ((index * 3) % 4)))));
      expect(textsOf(await store.archive(id))).toEqual(['a', 'b', 'c', 'd']);
      await expect(store.applyJournal(ref, journal([step(6, 'f')], { seq: 6 }))).rejects.toThrow('lost part');
    });

    test('keeps nothing of a journal that fails halfway', async () => {
      const { store, id, ref } = await setUp();
      await expect(store.applyJournal(ref, journal([step(1, 'a'), step(2, 1n)]))).rejects.toThrow();
      expect(await store.archive(id)).toEqual([]);
      await store.applyJournal(ref, journal([step(1, 'b')]));
      expect(textsOf(await store.archive(id))).toEqual(['b']);
    });

    test('lets only the latest attempt write, and voids what the one before showed', async () => {
      const { store, other, id, ref, attempt } = await setUp();
      await store.beginAttempt(attempt(5));
      await store.writeAttempt(attempt(5), [partStart('old')]);
      expect(await other.beginAttempt(attempt(1, 2))).toMatchObject({ losses: 1 });
      expect(await store.writeAttempt(attempt(5), [delta('late')])).toBe(false);
      expect(await store.beginAttempt(attempt(6))).toBeUndefined();
      expect(await other.writeAttempt(attempt(1, 2), [partStart('new')])).toBe(true);
      await store.applyJournal(ref, journal([step(1)]));
      expect(await other.writeAttempt(attempt(1, 2), [delta('sealed')])).toBe(false);
      expect(await store.events(id, 0)).toMatchObject([
        partStart('old'),
        { type: 'step:reset', partIds: ['old'] },
        partStart('new'),
      ]);
    });

    test('shuts out a workflow that another has replaced', async () => {
      const { store, other, ref } = await setUp();
      await other.openSession({ ...ref, incarnation: 'second' }, 2);
      await expect(store.applyJournal(ref, journal([step(1)]))).rejects.toMatchObject({ code: 'SESSION_NOT_IN_STORE' });
      await expect(store.openSession(ref, 1)).rejects.toMatchObject({ code: 'SUPERSEDED' });
    });

    test('gives a tool call to one of many claimants, and keeps its first result', async () => {
      const { store, either, id, call } = await setUp();
      const claims = await times(20, (index) => either(index).claimCall(call, 1, {}));
      expect(claims.filter(Boolean)).toHaveLength(1);
      expect(await store.events(id, 0)).toMatchObject([{ type: 'action:running' }]);
      expect(await store.inspectCall(call)).toEqual({ type: 'running' });
      const records = await times(20, (index) => either(index).recordCall(call, 1, { result: index }, []));
      expect(records.filter(Boolean)).toHaveLength(1);
      expect(await store.inspectCall(call)).toEqual({ type: 'finished', result: { result: records.indexOf(true) } });
    });

    test('reports a claim that is not renewed as lost, and then refuses its holder', async () => {
      const { store, other, ref, call } = await setUp();
      await store.claimCall(call, 1, {});
      setClock(Date.now() + LEASE_MS + 1);
      expect(await other.inspectCall(call)).toEqual({ type: 'lost', runs: 1, failures: 0 });
      expect(await other.claimCall(call, 2, {})).toBe(true);
      expect(await store.renewCall(call, 1, [])).toBe(false);
      expect(await store.recordCall(call, 1, { result: 'late' }, [])).toBe(false);
      await store.applyJournal(ref, journal([step(1)]));
      expect(await store.inspectCall(call)).toEqual({ type: 'sealed' });
      expect(await store.claimCall(call, 1, {})).toBe(false);
    });

    test('reads the same events at the same offsets after a stream is coalesced', async () => {
      const { store, either, id, ref, attempt } = await setUp();
      await store.beginAttempt(attempt(1));
      await times(100, (index) => either(index).writeAttempt(attempt(1), [delta(`${index}`), delta('')]));
      const before = await wholeLog(store, id);
      expect(before.map(({ offset }) => offset)).toEqual([...Array(200).keys()]);
      expect((await store.events(id, 0)).length).toBeLessThan(200);
      await store.applyJournal(ref, journal([step(1)]));
      expect(await store.events(id, 0)).toEqual(before);
      for (const from of [1, 77, 199, 200]) expect(await store.events(id, from)).toEqual(before.slice(from));
    });

    test('keeps every version of a compacted conversation', async () => {
      const { store, id, ref } = await setUp();
      const replace = (...items) => ({ type: 'replace', items });
      const entries = [step(1, 'a', 'b', 'c'), replace(user('S'), 2), step(2, 'd'), replace(0, 2), step(3, 'e')];
      await store.applyJournal(ref, journal(entries));
      const read = async (epoch, from?) => textsOf(await store.conversation(id, { epoch, length: 3 }, from)).join('');
      expect([await read(0), await read(1), await read(2), await read(2, 1)]).toEqual(['abc', 'Scd', 'Sde', 'de']);
      expect((await store.undelivered(id)).messages.map(({ position }) => position)).toEqual([0, 1, 2, 4, 5]);
    });

    test('seeds a session once', async () => {
      const { store, either } = await setUp();
      const seeded = await times(10, (index) => either(index).seedSession({ id: 'new' }, [user(`${index}`)], 'seed'));
      expect(seeded.filter(Boolean)).toHaveLength(1);
      expect(textsOf(await store.archive('new'))).toEqual([`${seeded.indexOf(true)}`]);
    });

    test('collects only the blobs that a new run has not stored again', async () => {
      const { store, id, ref } = await setUp();
      await Promise.all([
        store.putBlob(id, 'old', 'x'),
        store.putBlob(id, 'kept', 'y'),
        store.putBlob('b', 'old', 'z'),
      ]);
      const runStartedAt = Date.now() + 2 * 3600_000;
      setClock(runStartedAt);
      await store.putBlob(id, 'kept', 'y');
      await store.applyJournal(ref, journal([step(1)], { runStartedAt }));
      const left = [store.getBlob(id, 'old'), store.getBlob(id, 'kept'), store.getBlob('b', 'old')];
      expect(await Promise.all(left)).toEqual([undefined, 'y', 'z']);
    });

    test('lists sessions newest first, by filter and in pages', async () => {
      const { store, ref } = await setUp({ id: 'z' });
      setClock(Date.now() + 1000);
      await times(3, (index) => begin(store, { id: `s${index}`, agent: 'support' }));
      await begin(store, { id: 'child', parent: 'z' });
      const page = await store.listSessions({ limit: 2 });
      expect(idsOf(page)).toEqual(['s2', 's1']);
      expect(idsOf(await store.listSessions({ after: page[1], limit: Infinity }))).toEqual(['s0', 'z']);
      await store.applyJournal(ref, journal([step(1, 'Hello')]));
      expect(await store.listSessions({ state: 'running' })).toMatchObject([{ sessionId: 'z', title: 'Hello' }]);
      expect(idsOf(await store.listSessions({ agent: 'support' }))).toEqual(['s2', 's1', 's0']);
      expect(idsOf(await store.listSessions({ parent: 'z' }))).toEqual(['child']);
    });

    test('erases all of one session and nothing of another', async () => {
      const { store, ...erased } = await setUp();
      const kept = await begin(store);
      const outcome = { type: 'outcome', id: 'send', outcome: { ok: true } };
      for (const { id, ref, call } of [erased, kept]) {
        await store.applyJournal(ref, journal([step(0, 'a'), { type: 'replace', items: [0] }, outcome]));
        await store.claimCall(call, 1, {});
        await store.putBlob(id, 'hash', 'blob');
      }
      const contents = async ({ id, call }) => [
        (await store.archive(id)).length,
        (await store.events(id, 0)).length,
        (await store.outcomes(id, ['send'])).length,
        await store.getBlob(id, 'hash'),
        (await store.inspectCall(call)).type,
      ];
      await store.eraseSession(erased.id);
      expect(idsOf(await store.listSessions())).toEqual([kept.id]);
      await store.openSession(erased.ref, 1);
      expect(await contents(erased)).toEqual([0, 0, 0, undefined, 'free']);
      expect(await contents(kept)).toEqual([1, 1, 1, 'blob', 'running']);
      await store.applyJournal(erased.ref, journal([{ type: 'replace', items: [] }]));
    });

    test('delivers every event to a reader on another connection', async () => {
      const { store, other, id, attempt } = await setUp({ id: `it's a "name" \\ $1 ? ✓` });
      await store.beginAttempt(attempt(1));
      const reader = streamEvents(async () => other, id);
      for (let offset = 0; offset < 20; offset++) {
        const [{ value }] = await Promise.all([reader.next(), store.writeAttempt(attempt(1), [delta(`${offset}`)])]);
        expect(value).toMatchObject({ offset, delta: `${offset}` });
      }
      await reader.return();
    });

    test('wakes a watcher for a change made just after it began, and not once it has stopped', async () => {
      const { store, other, id, ref } = await setUp();
      const stopped = vi.fn();
      let seq;
      other.watch('control', id, stopped)();
      other.watch(
        'control',
        id,
        () =>
          void other.session(id).then(
            (session) => (seq = session.seq),
            () => {},
          ),
      );
      await store.applyJournal(ref, journal([step(1)]));
      await expect.poll(() => seq).toBe(1);
      expect(stopped).not.toHaveBeenCalled();
    });

    test('keeps NUL and lone surrogates', async () => {
      const { store, id, ref, attempt } = await setUp();
      const text = 'a\0b\ud83d c\udc00 \\u0000';
      await store.beginAttempt(attempt(1));
      await store.writeAttempt(attempt(1), [delta('\ud83d'), delta('\ude00'), delta(text)]);
      await store.applyJournal(ref, journal([step(1, text)]));
      await store.putBlob(id, 'hash', text);
      expect((await store.events(id, 0)).map((event) => event.delta)).toEqual(['\ud83d', '\ude00', text]);
      expect([...textsOf(await store.archive(id)), await store.getBlob(id, 'hash')]).toEqual([text, text]);
    });

    test('refuses work once it is closed', async () => {
      const { store, id } = await setUp();
      await store.close();
      await expect(store.session(id)).rejects.toThrow('The store is closed');
    });

    if (!driver) return;

    test('is migrated once when many open it at once', async () => {
      const location = await locate();
      const stores = await times(8, () => open(location));
      expect(new Set(stores.map(({ id }) => id)).size).toBe(1);
    });

    test('refuses a schema that is newer than it knows, and leaves it alone', async () => {
      const { location } = await setUp();
      const database = await driver(location);
      onTestFinished(() => database.close());
      await database.transact('durable', run('UPDATE store SET version = 999'));
      await expect(open(location)).rejects.toMatchObject({ code: 'STORE_TOO_NEW' });
      expect(await database.transact('read', all('SELECT version FROM store'))).toEqual([{ version: 999 }]);
    });
  });
}
