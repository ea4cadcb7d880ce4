import { isRecord } from '../json.js';
import type { Message, TextPart } from '../messages.js';
import { describe, excerpt, fairLength } from './excerpts.js';

// The next compaction reads the quotes back by these labels, one text part each.
const TASK = '\n\nEarlier, the user set this task:\n';
const REMARK = '\n\nEarlier, the user wrote:\n';
const SHORTEST_QUOTE = 200;

export interface Quote {
  text: string;
  /** The position of the message that holds it. */
  index: number;
  /** It opened the turn in progress, so it is never dropped. */
  isTask: boolean;
}

/** The part that a message plays in an earlier compaction, if any. */
export function compactionRole(message: Message): unknown {
  const stamp = message.role === 'user' ? message.metadata?.compaction : undefined;
  return isRecord(stamp) ? stamp.role : undefined;
}

/** Everything that the user wrote, oldest first, including what an earlier appendix quoted. */
export function findQuotes(messages: readonly Message[], midTurn: boolean): Quote[] {
  const quotes: Omit<Quote, 'isTask'>[] = [];
  let task: number | undefined;
  for (const [index, message] of messages.entries()) {
    const role = compactionRole(message);
    if (message.role !== 'user' || role === 'summary') continue;
    if (role !== 'appendix' || typeof message.content === 'string') {
      // After a tool result, a user message steers the task. After an answer, it sets a new one.
      if (task === undefined || messages[index - 1]?.role === 'assistant') task = quotes.length;
      quotes.push({ text: describe(message.content), index });
      continue;
    }
    for (const text of message.content.map((part) => describe([part]))) {
      const label = [TASK, REMARK].find((candidate) => text.startsWith(candidate)) ?? '';
      if (label === TASK) task = quotes.length;
      quotes.push({ text: text.slice(label.length), index });
    }
  }
  return quotes.map((quote, position) => ({ ...quote, isTask: midTurn && position === task }));
}

/** Quotes the task and up to `count` recent messages in `room` characters, dropping the oldest first. */
export function appendixParts(quotes: readonly Quote[], count: number, room: number): TextPart[] {
  const task = quotes.find((quote) => quote.isTask);
  // Rounding each part up to whole tokens costs up to two characters.
  const frame = TASK.length + 2;
  const cost = (quote: Quote, length: number) => frame + Math.min(quote.text.length, length);
  const recent = quotes.slice(Math.max(0, quotes.length - count)).filter((quote) => quote !== task);

  const newest = recent.at(-1);
  const taskLength = Math.floor(room - frame - (newest ? Math.min(cost(newest, Infinity), room / 3) : 0));
  const left = room - (task ? cost(task, taskLength) : 0);
  const shortest = Math.max(frame, Math.min(SHORTEST_QUOTE, left - frame));
  let needed = 0;
  const kept = recent.slice(recent.findLastIndex((quote) => (needed += cost(quote, shortest)) > left) + 1);
  const texts = kept.map(({ text }) => text);
  const length = fairLength(texts, left - kept.length * frame);

  const chosen = new Set([task, ...kept]);
  return quotes
    .filter((quote) => chosen.has(quote))
    .map(({ text, isTask }) => ({
      type: 'text',
      text: isTask ? TASK + excerpt(text, taskLength) : REMARK + excerpt(text, length),
    }));
}
