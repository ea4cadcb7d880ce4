import { fingerprint, isRecord } from '../../core/json.js';
import type { AssistantPart, Message } from '../../core/messages.js';
import type { ModelRequest, StreamEvent } from '../../core/provider.js';

// The API ties a thinking block to everything before it, and rejects it once that has changed, as after a compaction.
// So each block notes what it followed, and goes back only while that still comes before it.

const boundTo = (part: AssistantPart) => (isRecord(part.continuity) ? part.continuity.boundTo : undefined);

/** The messages without thinking whose past has changed, and the mark for the thinking of the next reply. */
export function withBoundThinking({ messages, system, tools, providerTools = [] }: ModelRequest): {
  messages: Message[];
  mark: string;
} {
  let mark = fingerprint([system, tools, providerTools]);
  const checked = messages.map((message) => {
    const before = mark;
    mark = fingerprint(`${mark} ${message.id ?? ''}`);
    if (message.role !== 'assistant' || !message.content.some(boundTo)) return message;
    const content = message.content.flatMap((part) => {
      if (!isRecord(part.continuity) || !boundTo(part)) return part;
      const { boundTo: bound, ...continuity } = part.continuity;
      return bound === before ? { ...part, continuity } : [];
    });
    return { ...message, content: content as AssistantPart[] };
  });
  return { messages: checked, mark };
}

export function markThinking(event: StreamEvent, mark: string): StreamEvent {
  if (event.type !== 'continuity' || !isRecord(event.data)) return event;
  const isThinking =
    'signature' in event.data
      ? (event.data.type ?? 'thinking') === 'thinking'
      : event.data.type === 'redacted_thinking';
  return isThinking ? { ...event, data: { ...event.data, boundTo: mark } } : event;
}
