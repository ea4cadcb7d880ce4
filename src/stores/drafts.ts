// A draft is a reply or a result of the open step. Whoever produced it writes it, and the workflow commits it by its id.
import { LRUCache } from 'lru-cache';
import { OutOfStep } from '../core/errors.js';
import type { StoredSession } from './sessions.js';
import { content, first, run, type Sql } from './sql.js';

/** An id is random and a draft never changes, so these need no check. As text, so that nobody can change them. */
const recent = new LRUCache<string, string>({ maxSize: 64 * 1024 * 1024, sizeCalculation: ({ length }) => length });

export function* writeDraft(session: string, id: string, value: object): Sql<void> {
  recent.set(id, JSON.stringify(value));
  const sql = 'INSERT INTO drafts VALUES (?, ?, ?) ON CONFLICT (session, id) DO NOTHING';
  yield* run(sql, session, id, content(value, session));
}

export function recallDraft<T>(id: string): T | undefined {
  const text = recent.get(id);
  return text === undefined ? undefined : (JSON.parse(text) as T);
}

export function* readDraft<T>(session: string, id: string): Sql<T> {
  const sql = 'SELECT data FROM drafts WHERE session = ? AND id = ?';
  const draft = recallDraft<T>(id) ?? (yield* first<{ data: T }>(sql, session, id))?.data;
  if (!draft) throw new OutOfStep();
  return draft;
}

export function draftsOf({ writer, ledger }: StoredSession): string[] {
  return [writer, ...Object.values(ledger?.calls ?? {})].flatMap((holder) => holder?.draft ?? []);
}

export function* forgetDrafts(session: StoredSession): Sql<void> {
  for (const id of draftsOf(session)) recent.delete(id);
  yield* run('DELETE FROM drafts WHERE session = ?', session.id);
}
