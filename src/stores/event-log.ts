import type { SessionEvent, TurnEvent, TurnEventBody } from '../core/events.js';
import { lockParent, save, type StoredSession } from './sessions.js';
import { all, content, run, type Sql } from './sql.js';

/** A run of deltas to one part, stored as one text with the length of each. It reads back as the same events. */
type Packed = TurnEvent & { lengths?: number[] };

interface Row {
  first_offset: number;
  data: Packed[];
}

const ROWS_PER_READ = 64;

/** An event, or the one that it wraps from a sub-agent at any depth. */
const innermost = (event: TurnEvent): TurnEvent =>
  event.type === 'action:child-event' ? innermost(event.event) : event;

function withDelta(event: TurnEvent, delta: string): TurnEvent {
  return event.type === 'action:child-event'
    ? { ...event, event: withDelta(event.event, delta) }
    : ({ ...event, delta } as TurnEvent);
}

function pack(events: TurnEvent[]): Packed[] {
  const runs: { event: TurnEvent; shape?: string; deltas: string[] }[] = [];
  for (const event of events) {
    const inner = innermost(event);
    const shape = 'delta' in inner ? JSON.stringify(withDelta(event, '')) : undefined;
    if (!shape || shape !== runs.at(-1)?.shape) runs.push({ event, shape, deltas: [] });
    if ('delta' in inner) runs.at(-1)!.deltas.push(inner.delta);
  }
  return runs.map(({ event, deltas }) =>
    deltas.length < 2 ? event : { ...withDelta(event, deltas.join('')), lengths: deltas.map(({ length }) => length) },
  );
}

function unpack(packed: Packed[]): TurnEvent[] {
  return packed.flatMap(({ lengths, ...event }): TurnEvent | TurnEvent[] => {
    const inner = innermost(event);
    if (!lengths || !('delta' in inner)) return event;
    let end = 0;
    return lengths.map((length) => withDelta(event, inner.delta.slice(end, (end += length))));
  });
}

function* insert(id: string, offset: number, events: TurnEvent[]): Sql<void> {
  yield* run('INSERT INTO events VALUES (?, ?, ?, ?)', id, offset + events.length, offset, content(pack(events), id));
}

/** The caller holds the session's lock, and saves it afterwards. */
export function* appendEvents(session: StoredSession, turnId: string, events: TurnEventBody[]): Sql<void> {
  if (!events.length) return;
  const addressed = events.map((event) => ({ turnId, ...event }));
  yield* insert(session.id, session.nextOffset, addressed);
  session.nextOffset += events.length;
  const parent = yield* lockParent(session);
  if (!parent) return;
  const { turnId: parentTurn, partId } = session.nest!;
  yield* appendEvents(
    parent,
    parentTurn,
    addressed.map((event) => ({ type: 'action:child-event', partId, event })),
  );
  yield* save(parent, 'events');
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
