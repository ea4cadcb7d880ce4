import type { JsonSchema } from './json.js';
import type { UserContent } from './messages.js';

/** Asks in words for an answer that matches the schema, which works with any provider. */
export function withOutputInstruction(content: UserContent, schema: JsonSchema): UserContent {
  // Left in, models tend to copy "$schema" into their answer.
  const shown = JSON.stringify({ ...schema, $schema: undefined });
  const instruction = `Give your final answer as one JSON value, with no other text and no code fence. It must be valid against this JSON Schema:\n${shown}`;
  return typeof content === 'string'
    ? `${content}\n\n${instruction}`
    : [...content, { type: 'text', text: `\n\n${instruction}` }];
}
