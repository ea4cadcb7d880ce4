import { convertOnce } from '../../platform/memo.js';

type Wire = Record<string, unknown>;

/** A mark belongs on a part. Every message is written in parts, so that it stays the same when the mark moves on. */
const inParts = convertOnce((message: Wire): Wire => {
  const { role, content } = message;
  return role !== 'assistant' && typeof content === 'string'
    ? { ...message, content: [{ type: 'text', text: content }] }
    : message;
});

function marked(message: Wire): Wire {
  const parts = message.content as Wire[];
  return { ...message, content: parts.with(-1, { ...parts.at(-1), cache_control: { type: 'ephemeral' } }) };
}

/**
 * Marks the system prompt, which outlives a compaction, the end of this request, and the end of the one before: the API
 * looks back only 20 blocks from a mark, and one step can add more.
 */
export function withCacheMarks(messages: Wire[]): Wire[] {
  const previousEnd = messages.findLastIndex(({ role }) => role === 'assistant') - 1;
  return messages.map(inParts).map((message, index) => {
    const isEnd = index === previousEnd || index === messages.length - 1;
    return message.role === 'system' || (isEnd && message.role !== 'assistant') ? marked(message) : message;
  });
}
