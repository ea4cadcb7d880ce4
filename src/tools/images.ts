import { createHash } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import pLimit from 'p-limit';
import type { FileInfo, FilePart, FileSource, Message, TextPart, UserContent } from '../core/messages.js';
import { oneLine } from '../core/text.js';
import { Memo } from '../platform/memo.js';
import { SIGNATURE_BYTES, typeOfBytes } from './file-types.js';
import { fitImage, type ImageLimits, type ImageOutcome } from './image-scaling.js';

// These are Anthropic's limits. Lengths are in characters of base64.
const MAX_SIDE = 8000;
const MANY_IMAGES = 20;
const MAX_SIDE_AMONG_MANY = 2000;
const MAX_LENGTH = 5 * 1024 * 1024;
/** A request may have 32 MB, and the text needs room too. */
const MAX_TOTAL_LENGTH = 28_000_000;
/** Compressing further would leave nothing to see. */
const LOWEST_MAX_LENGTH = MAX_LENGTH / 64;

const DATA_URL_START = /^data:[^,]{0,200};base64,/;

type Part = TextPart | FilePart;

interface Replacement {
  parts: Part[];
  notice?: string;
}

// A changed message stays the same object from step to step, so that its images are encoded for the provider once.
const replacedParts = new Memo<Replacement | undefined>();
const replacedMessages = new Memo<Message>();

/**
 * The conversation with each inline image in a form that models take, or with a note in its place. `notify` gets a
 * sentence for each image that was changed, and gets the same one on every call. References must be resolved first.
 */
export async function fitImages(
  messages: readonly Message[],
  notify: (message: string) => void,
): Promise<readonly Message[]> {
  const images = imagesIn(messages);
  if (!images.length) return messages;
  const limits = limitsFor(images);
  const outcomes = await Promise.all(images.map(async ({ file }) => outcomeFor(file.source, limits)));

  const replacements = new Map<Part, Part[]>();
  for (const [index, part] of images.entries()) {
    const outcome = outcomes[index];
    const replacement = outcome && replacedParts.get(part, [outcome], () => replacementFor(part, outcome));
    if (!replacement) continue;
    replacements.set(part, replacement.parts);
    if (replacement.notice) notify(replacement.notice);
  }
  if (!replacements.size) return messages;
  return messages.map((message) => {
    const own = imagesIn([message]).map((part) => replacements.get(part));
    if (!own.some(Boolean)) return message;
    const replaced = replacedMessages.get(message, own, () => withReplacements(message, replacements));
    return Object.isFrozen(message) ? Object.freeze(replaced) : replaced;
  });
}

function imagesIn(messages: readonly Message[]): FilePart[] {
  const images: FilePart[] = [];
  const collect = ({ content }: { content: UserContent }) => {
    if (typeof content === 'string') return;
    for (const part of content) if (part.type === 'file' && isImage(part.file)) images.push(part);
  };
  for (const message of messages) {
    if (message.role === 'user') collect(message);
    else if (message.role === 'tool') message.content.forEach(collect);
  }
  return images;
}

/** Whether a file is an image by its label or by its first bytes. An SVG that is given as text is text. */
function isImage({ kind, mimeType, source }: FileInfo): boolean {
  if (source.type === 'text' || (kind === 'text' && mimeType === 'image/svg+xml')) return false;
  if (kind === 'image' || mimeType.startsWith('image/')) return true;
  const start = Buffer.from(inlineData(source)?.slice(0, (SIGNATURE_BYTES * 4) / 3) ?? '', 'base64');
  return typeOfBytes(start)?.startsWith('image/') ?? false;
}

/** The base64 that a source holds, which callers also give as a data URL. */
function inlineData(source: FileSource): string | undefined {
  if (source.type === 'base64') return source.data.replace(DATA_URL_START, '');
  if (source.type === 'url' && DATA_URL_START.test(source.url)) return source.url.replace(DATA_URL_START, '');
  return undefined;
}

/** Limits fall in a few large steps as images are added, since each step changes old messages and empties the prompt cache. */
function limitsFor(images: FilePart[]): ImageLimits {
  const lengths = images.map(({ file }) => inlineData(file.source)?.length ?? 0);
  const totalUnder = (limit: number) => lengths.reduce((total, length) => total + Math.min(length, limit), 0);
  let length = MAX_LENGTH;
  while (length > LOWEST_MAX_LENGTH && totalUnder(length) > MAX_TOTAL_LENGTH) length /= 2;
  return { side: images.length > MANY_IMAGES ? MAX_SIDE_AMONG_MANY : MAX_SIDE, length };
}

/** A committed message is the same object at every step, so its outcome is found at once and lives as long as it does. */
const outcomesBySource = new WeakMap<FileSource, { limitsKey: string; outcome: ImageOutcome }>();
/** A resolved reference is a new object at every step, so it is known by its content. */
const outcomesByContent = new LRUCache<string, ImageOutcome>({
  maxSize: 64 * 1024 * 1024,
  sizeCalculation: (outcome) => 1024 + (('data' in outcome && outcome.data?.length) || 0),
});
/** Bounds the memory of decoded images, and leaves threads of Node's pool to files and DNS. */
const inTurn = pLimit(2);

async function outcomeFor(source: FileSource, limits: ImageLimits): Promise<ImageOutcome | undefined> {
  const limitsKey = `${limits.side}/${limits.length}`;
  const known = outcomesBySource.get(source);
  if (known?.limitsKey === limitsKey) return known.outcome;
  const data = inlineData(source);
  if (data === undefined) return undefined;

  const key = `${limitsKey}/${createHash('sha256').update(data).digest('base64')}`;
  const fitOnce = async () => {
    // Another request may have done the work while this one waited.
    const outcome = outcomesByContent.get(key) ?? (await fitImage(data, limits));
    outcomesByContent.set(key, outcome);
    return outcome;
  };
  const outcome = outcomesByContent.get(key) ?? (await inTurn(fitOnce));
  if (Object.isFrozen(source)) outcomesBySource.set(source, { limitsKey, outcome });
  return outcome;
}

/** What stands in for an image, and what readers are told. Nothing if the image can go as it is. */
function replacementFor(part: FilePart, outcome: ImageOutcome): Replacement | undefined {
  if ('isUnknown' in outcome) return undefined;
  const name = JSON.stringify(oneLine(part.file.name));
  const note = (sentence: string): Part => ({ type: 'text', text: `[${sentence}]` });
  if ('problem' in outcome) {
    const notice = `The image ${name} was left out, because ${outcome.problem}.`;
    return { parts: [note(notice)], notice };
  }

  const { source, mimeType: label } = part.file;
  const { mimeType, changes, data = inlineData(source)! } = outcome;
  if (mimeType === label && source.type === 'base64' && data === source.data) return undefined;
  const kind = mimeType === 'application/pdf' ? 'document' : 'image';
  const size = Buffer.byteLength(data, 'base64');
  const fitted: Part = { ...part, file: { ...part.file, kind, mimeType, size, source: { type: 'base64', data } } };
  if (changes.length) {
    const notice = `The image ${name} was ${changes.join(', and ')}.`;
    return { parts: [fitted, note(notice)], notice };
  }
  if (mimeType === label) return { parts: [fitted] };
  return { parts: [fitted], notice: `The file ${name} was sent as ${mimeType}, which is its real type.` };
}

function withReplacements(message: Message, replacements: Map<Part, Part[]>): Message {
  const replaceIn = <Holder extends { content: UserContent }>(holder: Holder): Holder => {
    const { content } = holder;
    if (typeof content === 'string') return holder;
    return { ...holder, content: content.flatMap((part) => replacements.get(part) ?? part) };
  };
  if (message.role === 'assistant') return message;
  if (message.role === 'user') return replaceIn(message);
  return { ...message, content: message.content.map(replaceIn) };
}
