export type Parameter = string | number | null | Content;

/** A value for a `data` column, the one kind of column that holds users' content. It is read back as it was written. */
export interface Content {
  content: unknown;
}

export type Command = { sql: string; parameters: Parameter[] } | { notify: string };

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

export const content = (value: unknown): Content => ({ content: value });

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
  transact<T>(access: Access, work: Sql<T>): Promise<T>;
  /** Resolves when every earlier write is durable. */
  flush(): Promise<void>;
  /** The listener may be called when nothing changed. Watching does not keep the process alive. */
  watch(topic: string, listener: () => void): () => void;
  close(): Promise<void>;
}
