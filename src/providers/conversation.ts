import { createHash } from 'node:crypto';
import {
  type AssistantMessage,
  type AssistantPart,
  type Message,
  type ToolCallPart,
  toolCallsOf,
  type UserContent,
  type UserMessage,
} from '../core/messages.js';
import { Memo } from '../platform/memo.js';
import { hasText, type InputPart, inputParts, textPart } from './content.js';
import type { FittedRequest } from './fit.js';

export interface Result {
  id: string;
  /** The call that it answers, as that was sent. */
  call?: ToolCallPart;
  parts: InputPart[];
  isError?: boolean;
}

/** How one wire API writes each kind of message. What it gives for a message is kept for later requests. */
export interface Dialect<Wire> {
  provider: string;
  /** All that its functions depend on, besides their arguments, the provider and the model. */
  variant?: string;
  user(parts: InputPart[]): Wire;
  /** Gives nothing if none of the parts can be sent. */
  assistant(parts: AssistantPart[], message: AssistantMessage): Wire[];
  results(results: Result[]): Wire[];
  /** Whether the API carries on from its own `pause_turn` reply with no user message after it. */
  resumesPauses?: boolean;
}

export function isOwnReply(message: Message, provider: string, model: string): message is AssistantMessage {
  return message.role === 'assistant' && message.provider === provider && message.model === model;
}

/** A call of the conversation, with the id that it has on the wire. */
interface Call {
  part: ToolCallPart;
  wireId: string;
  isOwn: boolean;
}

/** Makes ids valid and unique. An id depends only on earlier ones, so each request extends the one before. */
class Calls {
  readonly #used = new Set<string>();
  readonly #latest = new Map<string, Call>();

  constructor(readonly acceptedId: RegExp) {}

  add(part: ToolCallPart, isOwn: boolean): Call {
    let wireId = part.id;
    while (!this.acceptedId.test(wireId) || this.#used.has(wireId)) {
      wireId = createHash('sha256').update(`${this.#used.size}:${wireId}`).digest('hex').slice(0, 9);
    }
    const call = { part, wireId, isOwn };
    this.#used.add(wireId);
    this.#latest.set(part.id, call);
    return call;
  }

  answeredBy(resultId: string): Call | undefined {
    return this.#latest.get(resultId);
  }
}

function replayableCall({ part, wireId, isOwn }: Call): ToolCallPart {
  // A model can call a name that no tool has, and that the API would not take back.
  const name = part.name.replace(/[^\w-]/g, '_').slice(0, 64) || 'unnamed';
  return { ...part, name, id: wireId, continuity: isOwn ? part.continuity : undefined };
}

function replayable(message: AssistantMessage, isOwn: boolean, calls: Call[]): AssistantPart[] {
  let nextCall = 0;
  return message.content.flatMap((original): AssistantPart[] => {
    if (original.type === 'tool-call') return [replayableCall(calls[nextCall++]!)];
    const part = isOwn ? original : { ...original, continuity: undefined };
    if (part.type === 'text') return hasText(part.text) ? [part] : [];
    return part.continuity === undefined ? [] : [part];
  });
}

const written = new Memo<readonly object[]>();

/** Writes the messages of one conversation, in order. Each is written again only if something it depends on differs. */
class Writer<Wire extends object> {
  readonly #calls: Calls;
  readonly #variant: string;

  constructor(
    { model, accepts }: FittedRequest,
    readonly dialect: Dialect<Wire>,
  ) {
    this.#calls = new Calls(accepts.callId);
    this.#variant = JSON.stringify([dialect.provider, model, dialect.variant]);
  }

  user(message: UserMessage): readonly Wire[] {
    return this.#once(message, [], () => [this.dialect.user(partsOr(message.content, '(empty message)'))]);
  }

  reply(message: AssistantMessage, isOwn: boolean): readonly Wire[] {
    const calls = toolCallsOf(message).map((part) => this.#calls.add(part, isOwn));
    const wireIds = calls.map(({ wireId }) => wireId);
    return this.#once(message, wireIds, () => this.dialect.assistant(replayable(message, isOwn, calls), message));
  }

  results(message: Extract<Message, { role: 'tool' }>): readonly Wire[] {
    const calls = message.content.map(({ id }) => this.#calls.answeredBy(id));
    const inputs: unknown[] = [];
    for (const call of calls) inputs.push(call?.part, call?.wireId, call?.isOwn);
    return this.#once(message, inputs, () => {
      const results = message.content.map(({ id, content, isError }, position): Result => {
        const call = calls[position] && replayableCall(calls[position]);
        return { id: call?.id ?? id, call, parts: partsOr(content, '(no output)'), isError };
      });
      return this.dialect.results(results);
    });
  }

  /** Frozen, so that what is made from them is kept too, down to their bytes. */
  #once(message: Message, inputs: unknown[], write: () => Wire[]): readonly Wire[] {
    const writeFrozen = () => write().map((wire) => Object.freeze(wire));
    return written.get(message, [this.#variant, ...inputs], writeFrozen) as readonly Wire[];
  }
}

/** Writes the conversation so that the API accepts it, whichever provider wrote it and wherever it was interrupted. */
export function encodeConversation<Wire extends object>(request: FittedRequest, dialect: Dialect<Wire>): Wire[] {
  const writer = new Writer(request, dialect);
  const wire: Wire[] = [];
  let modelSpokeLast = false;
  // Many models refuse to speak twice in a row.
  const prompt = () => modelSpokeLast && wire.push(dialect.user([textPart('Continue.')]));

  for (const message of request.messages) {
    if (message.role !== 'assistant') {
      wire.push(...(message.role === 'user' ? writer.user(message) : writer.results(message)));
      modelSpokeLast = false;
      continue;
    }
    const isOwn = isOwnReply(message, dialect.provider, request.model);
    const encoded = writer.reply(message, isOwn);
    if (!encoded.length) continue;
    prompt();
    wire.push(...encoded);
    modelSpokeLast = !(isOwn && dialect.resumesPauses && message.finishReason === 'pause_turn');
  }
  prompt();
  return wire;
}

function partsOr(content: UserContent, placeholder: string): InputPart[] {
  const parts = inputParts(content);
  return parts.length ? parts : [textPart(placeholder)];
}
