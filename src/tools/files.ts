import { isUtf8 } from 'node:buffer';
import { once } from 'node:events';
import { readFile, stat } from 'node:fs/promises';
import { basename } from 'node:path';
import { fileURLToPath } from 'node:url';
import mime from 'mime';
import pLimit from 'p-limit';
import { LonghaulError, messageOf } from '../core/errors.js';
import { canonicalJson, isRecord, type Json, type MaybePromise } from '../core/json.js';
import {
  isUserContent,
  type FileInfo,
  type FilePart,
  type FileSource,
  type Message,
  type TextPart,
  type UserContent,
} from '../core/messages.js';
import { refuseUnknownOptions } from '../core/options.js';
import { oneLine } from '../core/text.js';
import { MODEL_IMAGE_TYPES, typeOfBytes } from './file-types.js';

const MAX_FILE_BYTES = 20 * 1024 * 1024;
const RESOLVES_IN_FLIGHT = 8;

const TEXT_TYPE = /^text\/|^application\/(json|xml|yaml|toml|sql)$|^image\/svg\+xml$/;

export type LoadFileOptions = Partial<Pick<FileInfo, 'kind' | 'name' | 'mimeType'>>;

function kindOf(mimeType: string): FileInfo['kind'] {
  if (mimeType === 'application/pdf') return 'document';
  return [...MODEL_IMAGE_TYPES, 'image/tiff', 'image/avif'].includes(mimeType) ? 'image' : 'text';
}

/** Reads a local image, PDF or UTF-8 text. Its first bytes decide the type, and its extension only if they do not. */
export async function loadFile(path: string | URL, options: LoadFileOptions = {}): Promise<FileInfo> {
  refuseUnknownOptions('loadFile()', options, ['kind', 'name', 'mimeType']);
  const location = path instanceof URL && path.protocol === 'file:' ? fileURLToPath(path) : String(path);
  try {
    const stats = await stat(location);
    if (!stats.isFile()) throw new Error('it is not a regular file');
    if (stats.size > MAX_FILE_BYTES) throw new Error(`it has ${stats.size} bytes, above the limit of 20 MiB`);
    const bytes = await readFile(location);

    const type = options.mimeType ?? typeOfBytes(bytes) ?? mime.getType(location) ?? 'application/octet-stream';
    const { name = basename(location), kind = kindOf(type) } = options;
    const file = { kind, name, size: bytes.length };
    if (kind === 'text') {
      // Source code often has an extension that is registered for something else: .ts is video.
      const mimeType = options.mimeType ?? (TEXT_TYPE.test(type) ? type : 'text/plain');
      return { ...file, mimeType, source: { type: 'text', content: decodeText(bytes) } };
    }
    if (!bytes.length) throw new Error('it is empty');
    return { ...file, mimeType: type, source: { type: 'base64', data: bytes.toString('base64') } };
  } catch (cause) {
    throw new LonghaulError('FILE_UNREADABLE', `Cannot load "${location}": ${messageOf(cause)}.`, { cause });
  }
}

function decodeText(bytes: Buffer): string {
  if (isUtf8(bytes) && !bytes.includes(0)) return new TextDecoder().decode(bytes);
  throw new Error(
    'it is not UTF-8 text, or holds a NUL byte. Save text as UTF-8, and convert other files to PDF, PNG, JPEG, GIF or WebP',
  );
}

export type ResolvedFileSource = Exclude<FileSource, { type: 'ref' }>;

export interface FileResolveRequest {
  file: FileInfo;
  ref: Json;
  /** The provider's name. */
  provider: string;
  model: string;
  /** The types of source that may be returned for this file. */
  accepted: ResolvedFileSource['type'][];
  signal: AbortSignal;
}

/** Turns a reference into content. It runs before every model request, and what it returns is never stored. */
export type FileResolver = (request: FileResolveRequest) => MaybePromise<ResolvedFileSource>;

export interface ResolveOptions {
  resolver?: FileResolver;
  provider: string;
  model: string;
  signal: AbortSignal;
}

type Part = TextPart | FilePart;
type Reference = FileInfo & { source: { type: 'ref' } };

const isReference = (part: Part): part is { type: 'file'; file: Reference } =>
  part.type === 'file' && part.file.source.type === 'ref';
const holdsReference = (content: UserContent): content is Part[] =>
  typeof content !== 'string' && content.some(isReference);

function needsResolving(message: Message): boolean {
  if (message.role === 'user') return holdsReference(message.content);
  return message.role === 'tool' && message.content.some((result) => holdsReference(result.content));
}

/**
 * The conversation with content in place of each reference. Only the newest user message, and the newest tool results
 * after it, can fail the request: else one deleted file would fail every later turn of the session.
 */
export async function resolveFiles(messages: readonly Message[], options: ResolveOptions): Promise<readonly Message[]> {
  if (!messages.some(needsResolving)) return messages;
  options.signal.throwIfAborted();
  const newestUser = messages.findLastIndex(({ role }) => role === 'user');
  const newestResults = messages.findLastIndex(({ role }) => role === 'tool');

  // Stops the other lookups once the request has failed.
  const failed = new AbortController();
  const signal = AbortSignal.any([options.signal, failed.signal]);
  const limit = pLimit(RESOLVES_IN_FLIGHT);
  const lookups = new Map<string, Promise<ResolvedFileSource>>();

  async function resolvePart(part: Part, required: boolean): Promise<Part> {
    if (!isReference(part)) return part;
    const { file } = part;
    const key = canonicalJson(file);
    if (!lookups.has(key)) lookups.set(key, limit(lookUp, file, { ...options, signal }));
    try {
      return { ...part, file: { ...file, source: await lookups.get(key)! } };
    } catch (cause) {
      signal.throwIfAborted();
      const name = JSON.stringify(oneLine(file.name));
      if (!required) return { type: 'text', text: `[The file ${name} is not available.]` };
      throw new LonghaulError('file_unresolved', `Cannot resolve the file ${name}: ${messageOf(cause)}`, { cause });
    }
  }

  async function resolveMessage(message: Message, index: number): Promise<Message> {
    const required = index === newestUser || (index === newestResults && index > newestUser);
    const resolveIn = async <T extends { content: UserContent }>(holder: T): Promise<T> =>
      holdsReference(holder.content)
        ? { ...holder, content: await Promise.all(holder.content.map((part) => resolvePart(part, required))) }
        : holder;
    if (message.role === 'tool') return { ...message, content: await Promise.all(message.content.map(resolveIn)) };
    return message.role === 'user' ? resolveIn(message) : message;
  }

  const finished = new AbortController();
  const cancelled = once(options.signal, 'abort', { signal: finished.signal });
  const resolved = [...messages];
  const pending: Promise<unknown>[] = [];
  for (const [index, message] of messages.entries()) {
    if (needsResolving(message)) pending.push(resolveMessage(message, index).then((done) => (resolved[index] = done)));
  }
  try {
    // A resolver that ignores its signal must not hold up a cancel.
    await Promise.race([Promise.all(pending), cancelled]);
    signal.throwIfAborted();
    return resolved;
  } catch (error) {
    failed.abort(error);
    throw error;
  } finally {
    finished.abort();
  }
}

async function lookUp(file: Reference, { resolver, ...request }: ResolveOptions): Promise<ResolvedFileSource> {
  request.signal.throwIfAborted();
  if (!resolver) throw new Error('it is a reference, and the agent has no fileResolver. Set one.');
  const accepted = (): FileResolveRequest['accepted'] => (file.kind === 'text' ? ['text'] : ['base64', 'url']);
  const source = await resolver({ ...request, file, ref: file.source.ref, accepted: accepted() });
  if (!isRecord(source) || !accepted().includes(source.type)) {
    const given = isRecord(source) ? `the type ${JSON.stringify(source.type)}` : 'no source object';
    throw new Error(`the fileResolver returned ${given}, but this file needs ${accepted().join(' or ')}.`);
  }
  if (!isUserContent([{ type: 'file', file: { ...file, source } }])) {
    throw new Error('the fileResolver must give a string as "content" for text, "data" for base64 or "url" for url.');
  }
  return source;
}
