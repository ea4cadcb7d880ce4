export type Parameter = string | number | null | Content;

/** A value for a `data` column, the one kind of column that holds users' content. It is read back as it was written. */
export interface Content {
  content: unknown;
  /** The session under which its long texts are stored apart. */
  owner?: string;
}

export interface Statement {
  sql: string;
  parameters: Parameter[];
  /**
   * Names the one row of `sessions` whose `data` this locks or writes, so that a driver can remember it between
   * transactions. A lock selects `data` and nothing else, and a write has no other `Content`.
   */
  row?: string;
}

export type Command = Statement | { notify: string };

/**
 * A transaction as a generator of commands. It is written once; SQLite then runs it without ever yielding to the event
 * loop, so no lock is held across a pause, and a networked database awaits each command.
 */
export type Sql<T> = Generator<Command, T, unknown[]>;

export function* all<Row>(sql: string, ...parameters: Parameter[]): Sql<Row[]> {
  return (yield { sql, parameters }) as Row[];
}

export function* first<Row>(sql: string, ...parameters: Parameter[]): Sql<Row | undefined> {
  return (yield* all<Row>(sql, ...parameters))[0];
}

export function* run(sql: string, ...parameters: Parameter[]): Sql<void> {
  yield { sql, parameters };
}

/** Wakes the watchers of a topic, in every process, once the transaction commits. */
export function* notify(topic: string): Sql<void> {
  yield { notify: topic };
}

/** The session whose row has changed when this topic is announced, if there is one. */
export const rowOfTopic = (topic: string): string | undefined => /^(?:events|control):(.*)$/s.exec(topic)?.[1];

/** Marks the statement of `work` as the one that locks or writes this row. */
export function* onRow<T>(row: string, work: Sql<T>): Sql<T> {
  let next = work.next([]);
  while (!next.done) next = work.next(yield { ...next.value, row });
  return next.value;
}

export const content = (value: unknown, owner?: string): Content => ({ content: value, owner });

/**
 * The statements of a `snapshot` see one moment; those of a `read` need not. A `durable` write survives power loss. A
 * `quick` one survives a crash, and power loss once a durable one follows. Only one `migration` runs at a time.
 */
export type Access = 'read' | 'snapshot' | 'quick' | 'durable' | 'migration';

/** Turns the values of `data` columns into text and back. */
export interface ContentCodec {
  encode(value: unknown): string;
  decode(text: string): unknown;
}

export const PLAIN_JSON: ContentCodec = {
  encode: (value) => JSON.stringify(value),
  decode: (text) => JSON.parse(text),
};

export function encodeParameters(codec: ContentCodec, parameters: Parameter[]): Exclude<Parameter, Content>[] {
  return parameters.map((value) => (typeof value === 'object' && value ? codec.encode(value.content) : value));
}

export function decodeRows(codec: ContentCodec, rows: Record<string, unknown>[]): Record<string, unknown>[] {
  for (const row of rows) if (typeof row.data === 'string') row.data = codec.decode(row.data);
  return rows;
}

export interface Database {
  /**
   * `again` makes the same work anew, for a driver that has to start the transaction over. Such work may first be run on
   * a row that turns out to be stale, so it must change nothing but the database, its own arguments included.
   */
  transact<T>(access: Access, work: Sql<T>, again?: () => Sql<T>): Promise<T>;
  /** Resolves when every earlier write is durable. */
  flush(): Promise<void>;
  /** The listener may be called when nothing changed. Watching does not keep the process alive. */
  watch(topic: string, listener: () => void): () => void;
  close(): Promise<void>;
}
