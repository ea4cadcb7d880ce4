import type { CallToolResult, ContentBlock } from '@modelcontextprotocol/client';
import type { FilePart, TextPart } from '../../core/messages.js';

const text = (value: string): TextPart => ({ type: 'text', text: value });

function binary(name: string, data: string, mimeType = 'unknown type'): TextPart | FilePart {
  // Each image is checked and fitted before a request. Other content would only take up room in the store.
  const isImage = mimeType.startsWith('image/') && mimeType !== 'image/svg+xml';
  if (!isImage) return text(`[${name} (${mimeType}) cannot be shown]`);
  return { type: 'file', file: { kind: 'image', name, mimeType, source: { type: 'base64', data } } };
}

function toPart(block: ContentBlock): TextPart | FilePart {
  if (block.type === 'text') return text(block.text);
  if (block.type === 'resource_link') return text(`[resource ${block.name}: ${block.uri}]`);
  if (block.type !== 'resource') return binary(block.type, block.data, block.mimeType);
  const { resource } = block;
  return 'text' in resource ? text(resource.text) : binary(resource.uri, resource.blob, resource.mimeType);
}

/** What the model reads of a result. Throws if the server says that the call failed. */
export function readResult(
  { content, structuredContent, isError }: CallToolResult,
  hideCredentials: (text: string) => string,
): string | (TextPart | FilePart)[] {
  const parts = content
    .map(toPart)
    .filter((part) => part.type !== 'text' || part.text)
    .map((part) => (part.type === 'text' ? text(hideCredentials(part.text)) : part));
  const texts = parts.flatMap((part) => (part.type === 'text' ? part.text : []));
  const whole = texts.join('\n') || hideCredentials(JSON.stringify(structuredContent) ?? '');
  if (isError) throw new Error(whole || 'The tool failed and gave no reason.');
  return texts.length === parts.length ? whole : parts;
}
