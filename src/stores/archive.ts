import type { Replacement } from '../core/journal.js';
import { fingerprint } from '../core/json.js';
import { textOf, type Message } from '../core/messages.js';
import type { ConversationVersion } from '../core/protocol.js';
import { oneLine } from '../core/text.js';
import type { StoredSession } from './sessions.js';
import { all, content, first, run, type Sql } from './sql.js';

/** An epoch's conversation: the archive positions that compaction left, then every position from `tailFrom` on. */
interface Epoch {
  head: number[];
  tailFrom: number;
}

function* readEpoch(id: string, epoch: number): Sql<Epoch> {
  if (epoch === 0) return { head: [], tailFrom: 0 };
  const row = yield* first<{ data: Epoch }>('SELECT data FROM epochs WHERE session = ? AND epoch = ?', id, epoch);
  // A store that was restored can lack it, and then has none of its messages.
  return row?.data ?? { head: [], tailFrom: 2 ** 50 };
}

const positionIn = ({ head, tailFrom }: Epoch, index: number) => head[index] ?? tailFrom + index - head.length;

export const tipAfter = (tip: string | undefined, { id }: Message): string => fingerprint(`${tip} ${id}`);

function* insertMessage(session: StoredSession, message: Message, compacted = 0): Sql<number> {
  yield* run(
    'INSERT INTO messages VALUES (?, ?, ?, ?)',
    session.id,
    session.nextPosition,
    compacted,
    content(message, session.id),
  );
  session.tip = tipAfter(session.tip, message);
  return session.nextPosition++;
}

export function* appendMessages(session: StoredSession, messages: Message[]): Sql<void> {
  const [opening] = messages;
  if (opening?.role === 'user') session.title ??= oneLine(textOf(opening.content), 80);
  for (const message of messages) yield* insertMessage(session, message);
  session.length += messages.length;
}

export function* replaceConversation(session: StoredSession, items: Replacement): Sql<void> {
  const before = yield* readEpoch(session.id, session.epoch);
  const head: number[] = [];
  for (const item of items) {
    head.push(typeof item === 'number' ? positionIn(before, item) : yield* insertMessage(session, item, 1));
  }
  const epoch: Epoch = { head, tailFrom: session.nextPosition };
  yield* run('INSERT INTO epochs VALUES (?, ?, ?)', session.id, ++session.epoch, content(epoch));
  session.length = items.length;
}

/** Every message that the session ever committed, compacted or not, by position. `to` is exclusive. */
export function* readArchive(id: string, from = 0, to = Number.MAX_SAFE_INTEGER): Sql<Message[]> {
  const rows = yield* all<{ data: Message }>(
    'SELECT data FROM messages WHERE session = ? AND position >= ? AND position < ? ORDER BY position',
    id,
    from,
    to,
  );
  return rows.map(({ data }) => data);
}

/** The archive position of the conversation's last message. */
export function* lastPosition(session: StoredSession): Sql<number> {
  return positionIn(yield* readEpoch(session.id, session.epoch), session.length - 1);
}

/** The messages of one version of the conversation, from an index on. */
export function* readConversation(id: string, version: ConversationVersion, from = 0): Sql<Message[]> {
  const epoch = yield* readEpoch(id, version.epoch);
  const pieces: Message[][] = [];
  for (let index = from; index < version.length;) {
    const start = positionIn(epoch, index++);
    let end = start + 1;
    for (; index < version.length && positionIn(epoch, index) === end; index++) end++;
    pieces.push(yield* readArchive(id, start, end));
  }
  return pieces.flat();
}
