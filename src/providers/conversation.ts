import { createHash } from 'node:crypto';
import type { AssistantMessage, AssistantPart, Message, UserContent } from '../core/messages.js';
import { hasText, type InputPart, inputParts, textPart } from './content.js';
import type { FittedRequest } from './fit.js';

export interface Result {
  id: string;
  parts: InputPart[];
  isError?: boolean;
}

/** How one wire API writes each kind of message. */
export interface Dialect<Wire> {
  provider: string;
  user(parts: InputPart[]): Wire;
  /** Gives nothing if none of the parts can be sent. */
  assistant(parts: AssistantPart[], message: AssistantMessage): Wire | undefined;
  results(results: Result[]): Wire[];
  /** Whether the API carries on from its own `pause_turn` reply with no user message after it. */
  resumesPauses?: boolean;
}

export function isOwnReply(message: Message, provider: string, model: string): message is AssistantMessage {
  return message.role === 'assistant' && message.provider === provider && message.model === model;
}

/** Makes ids valid and unique. An id depends only on earlier ones, so each request extends the one before. */
class CallIds {
  readonly #used = new Set<string>();
  readonly #latest = new Map<string, string>();

  constructor(readonly accepted: RegExp) {}

  forCall(id: string): string {
    let wireId = id;
    while (!this.accepted.test(wireId) || this.#used.has(wireId)) {
      wireId = createHash('sha256').update(`${this.#used.size}:${wireId}`).digest('hex').slice(0, 9);
    }
    this.#used.add(wireId);
    this.#latest.set(id, wireId);
    return wireId;
  }

  forResult(id: string): string {
    return this.#latest.get(id) ?? id;
  }
}

function replayable(message: AssistantMessage, own: boolean, ids: CallIds): AssistantPart[] {
  return message.content.flatMap((original): AssistantPart[] => {
    const part = own ? original : { ...original, continuity: undefined };
    if (part.type === 'text') return hasText(part.text) ? [part] : [];
    if (part.type !== 'tool-call') return part.continuity === undefined ? [] : [part];
    // A model can call a name that no tool has, and that the API would not take back.
    const name = part.name.replace(/[^\w-]/g, '_').slice(0, 64) || 'unnamed';
    return [{ ...part, name, id: ids.forCall(part.id) }];
  });
}

/** Writes the conversation so that the API accepts it, whichever provider wrote it and wherever it was interrupted. */
export function encodeConversation<Wire>({ messages, model, accepts }: FittedRequest, dialect: Dialect<Wire>): Wire[] {
  const ids = new CallIds(accepts.callId);
  const wire: Wire[] = [];
  let modelSpokeLast = false;
  // Many models refuse to speak twice in a row.
  const prompt = () => modelSpokeLast && wire.push(dialect.user([textPart('Continue.')]));

  for (const message of messages) {
    if (message.role === 'assistant') {
      const own = isOwnReply(message, dialect.provider, model);
      const encoded = dialect.assistant(replayable(message, own, ids), message);
      if (!encoded) continue;
      prompt();
      wire.push(encoded);
      modelSpokeLast = !(own && dialect.resumesPauses && message.finishReason === 'pause_turn');
      continue;
    }
    modelSpokeLast = false;
    if (message.role === 'user') {
      wire.push(dialect.user(partsOr(message.content, '(empty message)')));
      continue;
    }
    const results = message.content.map(({ id, content, isError }) => {
      return { id: ids.forResult(id), parts: partsOr(content, '(no output)'), isError };
    });
    wire.push(...dialect.results(results));
  }
  prompt();
  return wire;
}

function partsOr(content: UserContent, placeholder: string): InputPart[] {
  const parts = inputParts(content);
  return parts.length ? parts : [textPart(placeholder)];
}
