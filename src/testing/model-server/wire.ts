import { createHash } from 'node:crypto';
import type { IncomingHttpHeaders } from 'node:http';
import { z } from 'zod';
import { isRecord } from '../../core/json.js';
import type { AssistantPart, FileInfo, FilePart, Message, TextPart, UserContent } from '../../core/messages.js';
import type { TokenCounts } from '../../core/usage.js';
import type { Beat, ScriptedError, ScriptRequest } from '../script.js';

/** One provider's HTTP API, as the model server speaks it. */
export interface WireApi {
  name: string;
  path: RegExp;
  keyOf(headers: IncomingHttpHeaders): string | undefined;
  /** Puts a request in Longhaul's form. Throws a `Rejection` for what the real API rejects. */
  read(body: unknown, path: string): ScriptRequest;
  wrongKey(key: string): ScriptedError;
  overflow(tokens: number, limit: number): ScriptedError;
  errorBody(error: ScriptedError): unknown;
  /** Starts a reply: functions that give the text that opens the stream, and the text for each beat. */
  reply(
    request: ScriptRequest,
    body: unknown,
  ): { opening: (usage: TokenCounts) => string; encode: (beat: Beat) => string };
}

export class Rejection extends Error {
  constructor(readonly error: ScriptedError) {
    super(error.message);
  }
}

export function reject(message: string): never {
  throw new Rejection({ status: 400, message });
}

export function parse<Shape extends z.ZodType>(shape: Shape, body: unknown): z.output<Shape> {
  const result = shape.safeParse(body);
  if (result.success) return result.data;
  const { path, message } = result.error.issues[0]!;
  return reject(`${path.join('.')}: ${message}`);
}

export function parseObject(text: string, what: string): Record<string, unknown> {
  try {
    const value: unknown = JSON.parse(text);
    if (isRecord(value)) return value;
  } catch {}
  return reject(`${what} must be a JSON object`);
}

/** Stands in for a signature or for encrypted reasoning: valid only for that model and that text. */
export const sign = (model: string, text: string) => createHash('sha256').update(`${model} ${text}`).digest('base64');

export const bearerToken = (headers: IncomingHttpHeaders) => headers.authorization?.replace(/^Bearer /, '');

export const identifier = (length: number) => z.string().regex(new RegExp(`^[a-zA-Z0-9_-]{1,${length}}$`));

/** Both APIs take a string in place of a list with one text block. */
export function blocks<Block extends z.ZodType>(block: Block) {
  return z.preprocess((value) => (typeof value === 'string' ? [{ type: 'text', text: value }] : value), z.array(block));
}

export function filePart(kind: FileInfo['kind'], source: FileInfo['source'], mimeType = '', name = ''): FilePart {
  return { type: 'file', file: { kind, name, mimeType, source } };
}

export function userContent(parts: (TextPart | FilePart)[]): UserContent {
  const [first] = parts;
  if (!first) return '';
  return parts.length === 1 && first.type === 'text' ? first.text : parts;
}

/** Collects a conversation in Longhaul's form, and keeps track of the calls that await a result. */
export class Transcript {
  readonly messages: Message[] = [];
  readonly #usedIds = new Set<string>();
  readonly #open = new Map<string, string>();

  get unanswered(): string {
    return [...this.#open.keys()].join(', ');
  }

  get nextId(): string {
    return `message_${this.messages.length}`;
  }

  /** Adds a part to the reply that is being read, or starts one. */
  say(part: AssistantPart): void {
    const last = this.messages.at(-1);
    if (last?.role === 'assistant') last.content.push(part);
    else this.messages.push({ role: 'assistant', id: this.nextId, content: [part] });
  }

  /** Returns false if the id was used before. */
  call(id: string, name: string): boolean {
    this.#open.set(id, name);
    return !this.#usedIds.has(id) && Boolean(this.#usedIds.add(id));
  }

  /** Returns false if no call awaits this result. */
  answer(id: string, content: UserContent, isError = false): boolean {
    const name = this.#open.get(id);
    if (name === undefined) return false;
    this.#open.delete(id);
    const result = { id, name, content, ...(isError && { isError }) };
    const last = this.messages.at(-1);
    if (last?.role === 'tool') last.content.push(result);
    else this.messages.push({ role: 'tool', id: this.nextId, content: [result] });
    return true;
  }
}
