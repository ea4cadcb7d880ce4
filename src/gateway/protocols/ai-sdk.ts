import { z } from 'zod';
import { textOf } from '../../core/messages.js';
import { updatesOf, type Ending, type PartUpdate, type Update } from './answer.js';
import type { Protocol, ProtocolTurn } from './protocol.js';
import { attachment, history, lastUserMessage, read, textPart } from './request.js';
import { dataStream } from './stream.js';

/** `resetStep` says that the client knows the `reset-step` chunk, which version 7 of `ai` does and 6 does not. */
const chatRequest = z.object({ id: z.string(), messages: history, resetStep: z.boolean().default(false) });

const DATA_URL = /^data:[^,]*;base64,/;

const filePart = z.object({
  type: z.literal('file'),
  mediaType: z.string(),
  filename: z.string().optional(),
  url: z.string().regex(DATA_URL, 'expected a base64 data: URL'),
});

const userMessage = z.object({ id: z.string(), parts: z.array(z.discriminatedUnion('type', [textPart, filePart])) });

const FINISH_REASONS: Record<string, string> = { end_turn: 'stop', max_tokens: 'length', refusal: 'content-filter' };

function partChunk(update: PartUpdate): object {
  const { id } = update;
  if (update.type === 'delta') return { type: `${update.kind}-delta`, id, delta: update.delta };
  if ('kind' in update) return { type: `${update.kind}-${update.type === 'open' ? 'start' : 'end'}`, id };
  // Without `providerExecuted`, the client would try to run the tool itself.
  const call = { toolCallId: id, providerExecuted: true };
  if (update.type === 'call')
    return { type: 'tool-input-available', ...call, toolName: update.name, input: update.input };
  if (update.error) return { type: 'tool-output-error', ...call, errorText: update.error.message };
  return { type: 'tool-output-available', ...call, output: update.output };
}

function endingChunks(ending: Ending): object[] {
  if (ending.type === 'finished')
    return [{ type: 'finish', finishReason: FINISH_REASONS[ending.stopReason] ?? 'other' }];
  if (ending.type === 'cancelled') return [{ type: 'abort', reason: ending.message }];
  return [
    { type: 'error', errorText: ending.message },
    { type: 'finish', finishReason: 'error' },
  ];
}

/** Writes steps. What may still be retracted goes out at once to a client that can drop it, and is held otherwise. */
class Steps {
  readonly #live: boolean;
  #tentative: PartUpdate[] = [];
  #committed = false;
  #started = false;

  constructor(live: boolean) {
    this.#live = live;
  }

  *write(update: Update): Generator<object> {
    if ('id' in update) {
      if (!this.#committed) this.#tentative.push(update);
      if (this.#live || this.#committed) yield* this.#show([update]);
    } else if (update.type === 'retract') {
      const kept = this.#tentative.filter(({ id }) => !update.ids.has(id));
      if (this.#live && kept.length < this.#tentative.length) {
        // The chunk drops the whole step, but a cancel keeps the step's text.
        yield { type: 'reset-step' };
        yield* this.#show(kept);
      }
      this.#tentative = kept;
    } else if (update.type === 'commit') {
      if (!this.#live) yield* this.#show(this.#tentative);
      this.#tentative = [];
      this.#committed = true;
    } else {
      if (this.#started) yield { type: 'finish-step' };
      this.#started = this.#committed = false;
      if (update.type !== 'step-end') yield* endingChunks(update);
    }
  }

  *#show(updates: PartUpdate[]): Generator<object> {
    for (const update of updates) {
      if (!this.#started) yield { type: 'start-step' };
      this.#started = true;
      yield partChunk(update);
    }
  }
}

async function* chunksOf(turn: ProtocolTurn): AsyncGenerator<string> {
  const steps = new Steps(chatRequest.parse(turn.body).resetStep);
  // The send has the id of the user's message, and the client needs another for the answer.
  yield JSON.stringify({ type: 'start', messageId: `${turn.id}.answer` });
  for await (const update of updatesOf(turn)) for (const chunk of steps.write(update)) yield JSON.stringify(chunk);
  yield '[DONE]';
}

export const aiSdk: Protocol = {
  path: 'ai-sdk',
  summary: "Run a turn for the AI SDK's useChat, as a UI message stream",
  parse(body) {
    const { id: sessionId, messages } = read(chatRequest, body, 'the chat request');
    const { id, parts } = lastUserMessage(messages, userMessage);
    const content = parts.map((part) =>
      part.type === 'text' ? part : attachment(part.mediaType, part.url.replace(DATA_URL, ''), part.filename),
    );
    const plain = content.length === 1 && content[0]!.type === 'text';
    return { sessionId, send: { id, message: plain ? textOf(content) : content } };
  },
  respond: (turn) => dataStream(chunksOf(turn), { 'x-vercel-ai-ui-message-stream': 'v1' }),
};
