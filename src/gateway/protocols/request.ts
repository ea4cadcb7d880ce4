import { z } from 'zod';
import { LonghaulError } from '../../core/errors.js';
import type { FilePart } from '../../core/messages.js';

const invalid = (problem: string) => new LonghaulError('INVALID_MESSAGE', `Cannot send: ${problem}.`);

export function read<Schema extends z.ZodType>(schema: Schema, value: unknown, what: string): z.output<Schema> {
  const { data, error } = schema.safeParse(value);
  if (!error) return data;
  const { path, message } = error.issues[0]!;
  throw invalid(`${path.length ? `"${path.join('.')}" of ` : ''}${what} is not valid (${message})`);
}

export const history = z.array(z.looseObject({ role: z.string() }));

/** The session has the conversation, so nothing else of the client's history counts. */
export function lastUserMessage<Schema extends z.ZodType>(messages: z.output<typeof history>, schema: Schema) {
  const message = messages.findLast(({ role }) => role === 'user');
  if (!message) throw invalid('"messages" holds no message with the role "user"');
  return read(schema, message, 'the last user message');
}

export const textPart = z.object({ type: z.literal('text'), text: z.string() });

export function attachment(mimeType: string, base64: string, name = 'attachment'): FilePart {
  if (mimeType.startsWith('text/')) {
    const content = Buffer.from(base64, 'base64').toString();
    return { type: 'file', file: { kind: 'text', name, mimeType, source: { type: 'text', content } } };
  }
  const kind = mimeType.startsWith('image/') ? 'image' : mimeType === 'application/pdf' && 'document';
  if (!kind) throw invalid('an attachment must be an image, a PDF or text');
  return { type: 'file', file: { kind, name, mimeType, source: { type: 'base64', data: base64 } } };
}
