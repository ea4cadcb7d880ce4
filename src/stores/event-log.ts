import type { SessionEvent, TurnEvent, TurnEventBody } from '../core/events.js';
import type { StoredSession } from './sessions.js';
import { all, content, run, type Sql } from './sql.js';

/** A run of deltas to one part, stored as one text with the length of each. It reads back as the same events. */
type Packed = TurnEvent & { lengths?: number[] };

interface Row {
  first_offset: number;
  data: Packed[];
}

const ROWS_PER_READ = 64;

function pack(events: TurnEvent[]): Packed[] {
  const packed: Packed[] = [];
  for (const event of events) {
    const last = packed.at(-1);
    if (last && 'delta' in last && 'delta' in event && last.type === event.type && last.partId === event.partId) {
      (last.lengths ??= [last.delta.length]).push(event.delta.length);
      last.delta += event.delta;
    } else packed.push({ ...event });
  }
  return packed;
}

function unpack(packed: Packed[]): TurnEvent[] {
  return packed.flatMap(({ lengths, ...event }): TurnEvent | TurnEvent[] => {
    if (!lengths || !('delta' in event)) return event;
    let end = 0;
    return lengths.map((length) => ({ ...event, delta: event.delta.slice(end, (end += length)) }));
  });
}

function* insert(id: string, offset: number, events: TurnEvent[]): Sql<void> {
  yield* run('INSERT INTO events VALUES (?, ?, ?, ?)', id, offset + events.length, offset, content(pack(events)));
}

/** The caller holds the session's lock, and saves it afterwards. */
export function* appendEvents(session: StoredSession, turnId: string, events: TurnEventBody[]): Sql<void> {
  if (!events.length) return;
  const addressed = events.map((event) => ({ turnId, ...event }));
  yield* insert(session.id, session.nextOffset, addressed);
  session.nextOffset += events.length;
}

/** The next events from an offset on. An empty answer means that there are none yet. */
export function* readEvents(id: string, from: number): Sql<SessionEvent[]> {
  const rows = yield* all<Row>(
    'SELECT first_offset, data FROM events WHERE session = ? AND next_offset > ? ORDER BY next_offset LIMIT ?',
    id,
    from,
    ROWS_PER_READ,
  );
  return rows
    .flatMap((row) => unpack(row.data).map((event, index) => ({ ...event, offset: row.first_offset + index })))
    .filter(({ offset }) => offset >= from);
}

/** Every event from an offset that starts a row. */
export function* readTail(id: string, from: number): Sql<TurnEvent[]> {
  const rows = yield* all<Row>(
    'SELECT data FROM events WHERE session = ? AND next_offset > ? ORDER BY next_offset',
    id,
    from,
  );
  return rows.flatMap((row) => unpack(row.data));
}

/** Below this, rewriting the rows of a step would cost more than it saves. */
const COALESCE_ABOVE_ROWS = 8;

/** Turns the many small rows of a finished stream into one. Readers see no difference. */
export function* coalesce({ id, nextOffset }: StoredSession, from: number): Sql<void> {
  if (nextOffset - from <= COALESCE_ABOVE_ROWS) return;
  const rows = yield* all('SELECT 1 FROM events WHERE session = ? AND next_offset > ?', id, from);
  if (rows.length <= COALESCE_ABOVE_ROWS) return;
  const events = yield* readTail(id, from);
  yield* run('DELETE FROM events WHERE session = ? AND next_offset > ?', id, from);
  yield* insert(id, from, events);
}
