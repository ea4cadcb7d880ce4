/** Cuts text to at most `length` characters, ending a cut with an ellipsis. */
export function shorten(text: string, length: number): string {
  return text.length <= length ? text : `${text.slice(0, length - 1).replace(/[\uD800-\uDBFF]$/, '')}…`;
}

/** Text fit for a one-line summary or error: no line breaks, no control characters. */
export function oneLine(text: string, length = 200): string {
  const flat = text.slice(0, length * 4).replace(/[\s\p{Cc}]+/gu, ' ');
  return shorten(flat.trim(), length);
}

/** Makes text read literally where it is rendered as Markdown, as in the Temporal UI. */
export function escapeMarkdown(text: string): string {
  return text.replace(/[\\`*[\]<>|~&#]|(?<![\p{L}\p{N}])_|_(?![\p{L}\p{N}])/gu, '\\$&');
}

/** JSON that also shows the characters which a terminal or a page would act on, hide, or use to reorder the rest. */
export function visibleJson(value: unknown, indent?: number): string {
  const escape = (found: string) =>
    found
      .split('')
      .map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`)
      .join('');
  return JSON.stringify(value, undefined, indent).replace(/[^\P{Cc}\n]|\p{Cf}/gu, escape);
}
