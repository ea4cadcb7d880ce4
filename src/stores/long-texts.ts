import { createHmac } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import { isRecord } from '../core/json.js';
import {
  isStoredApart,
  mapTexts,
  referencesIn,
  replaceReferences,
  writeReference,
  type TextReference,
} from '../core/long-texts.js';
import { content, first, run, type Parameter, type Sql, type Statement } from './sql.js';

const CACHED_CHARACTERS = 96 * 1024 * 1024;
/** Below this, to send a text again costs less than to ask whether the store has it. */
const ASK_FIRST_ABOVE = 256 * 1024;

/** A row's value that holds references. No other row is searched for them. */
interface WithReferences {
  withReferences: unknown;
}

const hasReferences = (data: unknown): data is WithReferences => isRecord(data) && 'withReferences' in data;

type Found = Map<string, string>;

/** Stores each long text of a session once, by its content. */
export class LongTexts {
  readonly #secret: string;
  readonly #texts = new LRUCache<string, string>({
    maxSize: CACHED_CHARACTERS,
    sizeCalculation: ({ length }) => length,
  });
  /** One text goes into several rows in quick succession. */
  readonly #digests = new LRUCache<string, Omit<TextReference, 'session'>>({
    max: 64,
    maxSize: CACHED_CHARACTERS,
    sizeCalculation: (_digest, { length }) => length,
  });

  /** The hashes are keyed, so that they give nothing away in an encrypted store. */
  constructor(secret: string) {
    this.#secret = secret;
  }

  /** Puts references in the place of a value's long texts, and notes those by their hashes. It stores nothing. */
  shrink<T>(session: string, value: T, found?: Found): T {
    return mapTexts(value, (text) => {
      if (!isStoredApart(text)) return text;
      const digest = this.#digestOf(text);
      found?.set(digest.hash, text);
      return writeReference(text, { session, ...digest });
    });
  }

  /** A text that no row needs is collected once its session has closed. */
  *write(session: string, found: Found, isInRow: boolean): Sql<void> {
    for (const [hash, text] of found) {
      const usage = [Number(isInRow), Date.now()];
      if (text.length > ASK_FIRST_ABOVE && (yield* this.has({ session, hash }))) {
        const sql = 'UPDATE texts SET uses = uses + ?, used_at = ? WHERE session = ? AND hash = ?';
        yield* run(sql, ...usage, session, hash);
      } else {
        const sql = `INSERT INTO texts VALUES (?, ?, ?, ?, ?) ON CONFLICT (session, hash)
                     DO UPDATE SET uses = texts.uses + excluded.uses, used_at = excluded.used_at`;
        yield* run(sql, session, hash, ...usage, content(text));
      }
    }
  }

  *has({ session, hash }: Omit<TextReference, 'size'>): Sql<boolean> {
    return !!(yield* first('SELECT 1 FROM texts WHERE session = ? AND hash = ?', session, hash));
  }

  /** Puts a value's long texts back. One that the store has lost stays a reference. */
  *expand<T>(value: T, present = (text: string, _reference: string) => text): Sql<T> {
    const found: Found = new Map();
    for (const { session, hash } of referencesIn(value)) {
      const sql = 'SELECT data FROM texts WHERE session = ? AND hash = ?';
      const text =
        found.get(hash) ?? this.#texts.get(hash) ?? (yield* first<{ data: string }>(sql, session, hash))?.data;
      if (text === undefined) continue;
      found.set(hash, text);
      this.#texts.set(hash, text);
    }
    if (!found.size) return value;
    return replaceReferences(value, ({ hash }, reference) =>
      found.has(hash) ? present(found.get(hash)!, reference) : undefined,
    );
  }

  /** Runs a transaction that writes and reads whole values. With `asReferences`, what it reads keeps its references. */
  *transparently<T>(work: Sql<T>, { asReferences = false } = {}): Sql<T> {
    let next = work.next([]);
    while (!next.done) {
      const command = next.value;
      const rows = yield 'sql' in command ? yield* this.#storeApart(command) : command;
      for (const row of rows as { data?: unknown }[]) {
        if (!hasReferences(row.data)) continue;
        row.data = asReferences ? row.data.withReferences : yield* this.expand(row.data.withReferences);
      }
      next = work.next(rows);
    }
    return next.value;
  }

  *#storeApart(statement: Statement): Sql<Statement> {
    const parameters: Parameter[] = [];
    for (const parameter of statement.parameters) {
      if (typeof parameter !== 'object' || !parameter?.owner) {
        parameters.push(parameter);
        continue;
      }
      const found: Found = new Map();
      const shrunk = this.shrink(parameter.owner, parameter.content, found);
      yield* this.write(parameter.owner, found, true);
      parameters.push(found.size ? content({ withReferences: shrunk }) : parameter);
    }
    return { ...statement, parameters };
  }

  #digestOf(text: string): Omit<TextReference, 'session'> {
    let digest = this.#digests.get(text);
    if (!digest) {
      // As JSON, which tells lone surrogates apart.
      const json = JSON.stringify(text);
      digest = { hash: createHmac('sha256', this.#secret).update(json).digest('hex'), size: json.length };
      this.#digests.set(text, digest);
    }
    this.#texts.set(digest.hash, text);
    return digest;
  }
}
