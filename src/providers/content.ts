import type { FileInfo, TextPart, UserContent } from '../core/messages.js';

/** An image or a PDF: the files that model APIs take as they are. */
export interface Media {
  type: 'image' | 'pdf';
  name: string;
  mimeType: string;
  source: { type: 'base64'; data: string } | { type: 'url'; url: string };
}

export type InputPart = TextPart | Media;

export const textPart = (text: string): TextPart => ({ type: 'text', text });

/** Stands in for a file that the API would reject. Failing instead would fail every later turn of the session too. */
export function fileNote({ name, mimeType, source }: Pick<FileInfo, 'name' | 'mimeType' | 'source'>): TextPart {
  const where = source.type === 'url' ? ` at ${source.url}` : '';
  return textPart(`[The file ${JSON.stringify(name)} (${mimeType})${where} cannot be shown to this model.]`);
}

function fileInput(file: FileInfo): InputPart {
  const { kind, name, mimeType, source } = file;
  const inline = (content: string) => textPart(`File ${JSON.stringify(name)} (${mimeType}):\n${content}`);
  if (source.type === 'text') return inline(source.content);
  if (source.type === 'ref') return fileNote(file);
  if (/^image\/(png|jpeg|gif|webp)$/.test(mimeType)) return { type: 'image', name, mimeType, source };
  if (mimeType === 'application/pdf') return { type: 'pdf', name, mimeType, source };
  const isText = kind === 'text' || mimeType.startsWith('text/');
  return isText && source.type === 'base64' ? inline(Buffer.from(source.data, 'base64').toString()) : fileNote(file);
}

export const hasText = (text: string) => /\S/.test(text);

/** A user's or a tool's content as text and media, without the blank text that APIs reject. */
export function inputParts(content: UserContent): InputPart[] {
  return (typeof content === 'string' ? [textPart(content)] : content)
    .map((part) => (part.type === 'text' ? textPart(part.text) : fileInput(part.file)))
    .filter((part) => part.type !== 'text' || hasText(part.text));
}
