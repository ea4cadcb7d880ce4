import { fingerprint, isRecord } from '../../core/json.js';
import type { AssistantPart, Message } from '../../core/messages.js';
import type { ModelRequest, StreamEvent } from '../../core/provider.js';
import { Memo } from '../../platform/memo.js';
import type { Decoder } from '../exchange.js';

// The API ties a thinking block to everything before it, and rejects it once that has changed, as after a compaction.
// So each block notes what it followed, and goes back only while that still comes before it.

const boundTo = (part: AssistantPart) => (isRecord(part.continuity) ? part.continuity.boundTo : undefined);

const firstMarks = new Memo<string>();
const checked = new Memo<{ message: Message; mark: string }>();

function firstMark({ messages, system, tools, providerTools = [] }: ModelRequest): string {
  // The first message stands for the conversation, whose prompt and tools seldom change.
  const inputs = [system, JSON.stringify(providerTools), ...tools];
  return firstMarks.get(messages[0] ?? {}, inputs, () => fingerprint([system, tools, providerTools]));
}

function withThinkingBoundTo(mark: string, message: Message): Message {
  if (message.role !== 'assistant' || !message.content.some(boundTo)) return message;
  const content = message.content.flatMap((part) => {
    if (!isRecord(part.continuity) || !boundTo(part)) return part;
    const { boundTo: bound, ...continuity } = part.continuity;
    return bound === mark ? { ...part, continuity } : [];
  });
  return Object.freeze({ ...message, content: content as AssistantPart[] });
}

/** The messages without thinking whose past has changed, and the mark for the thinking of the next reply. */
export function withBoundThinking(request: ModelRequest): { messages: Message[]; mark: string } {
  let mark = firstMark(request);
  const messages = request.messages.map((message) => {
    const next = checked.get(message, [mark], () => ({
      message: withThinkingBoundTo(mark, message),
      mark: fingerprint(`${mark} ${message.id ?? ''}`),
    }));
    mark = next.mark;
    return next.message;
  });
  return { messages, mark };
}

/** Has each thinking block of a reply note what it followed. */
export function markingThinking<WireEvent>(decoder: Decoder<WireEvent>, mark: string): Decoder<WireEvent> {
  return {
    *read(wireEvent) {
      for (const event of decoder.read(wireEvent)) yield markThinking(event, mark);
    },
    end: () => decoder.end(),
  };
}

function markThinking(event: StreamEvent, mark: string): StreamEvent {
  if (event.type !== 'continuity' || !isRecord(event.data)) return event;
  const isThinking =
    'signature' in event.data
      ? (event.data.type ?? 'thinking') === 'thinking'
      : event.data.type === 'redacted_thinking';
  return isThinking ? { ...event, data: { ...event.data, boundTo: mark } } : event;
}
