import { z } from 'zod';
import { updatesOf, type PartUpdate, type Update } from './answer.js';
import type { Protocol, ProtocolTurn } from './protocol.js';
import { attachment, history, lastUserMessage, read, textPart } from './request.js';
import { dataStream } from './stream.js';

const runInput = z.object({ threadId: z.string(), runId: z.string(), messages: history });

const filePart = z.object({
  type: z.enum(['image', 'document']),
  source: z.object({ type: z.literal('data'), value: z.base64(), mimeType: z.string() }),
});

const userMessage = z.object({
  id: z.string(),
  content: z.union([z.string(), z.array(z.discriminatedUnion('type', [textPart, filePart]))], {
    error: 'expected text, or parts that are text or inline images and documents',
  }),
});

type Message = { role: string; [field: string]: unknown };

/** Writes one run's events, and keeps the client's list of messages, since a snapshot of it is how AG-UI retracts. */
class Run {
  readonly #ids: { threadId: string; runId: string };
  /** The client's messages up to the send, which only ever go back to it. */
  readonly #earlier: Message[];
  /** What the client has of this turn from an earlier request. */
  readonly #stale: Message[];
  readonly #parts = new Map<string, (Message & { content?: string })[]>();

  constructor({ messages, ...ids }: z.output<typeof runInput>) {
    const end = messages.findLastIndex(({ role }) => role === 'user') + 1;
    this.#ids = ids;
    this.#earlier = messages.slice(0, end);
    this.#stale = messages.slice(end);
  }

  *start(): Generator<object> {
    yield { type: 'RUN_STARTED', ...this.#ids };
    if (this.#stale.length) yield this.#snapshot(this.#stale);
  }

  *write(update: Update): Generator<object> {
    if ('id' in update) yield* this.#writePart(update);
    else if (update.type === 'retract') {
      const dropped = [...update.ids].flatMap((id) => this.#parts.get(id) ?? []);
      for (const id of update.ids) this.#parts.delete(id);
      if (dropped.length) yield this.#snapshot(dropped);
    } else if (update.type === 'finished') yield { type: 'RUN_FINISHED', ...this.#ids };
    else if (update.type === 'cancelled') yield { type: 'RUN_FINISHED', ...this.#ids, outcome: { type: 'cancelled' } };
    else if (update.type === 'failed') yield { type: 'RUN_ERROR', code: update.code, message: update.message };
  }

  *#writePart(update: PartUpdate): Generator<object> {
    const { id } = update;
    if (update.type === 'call') {
      const call = { name: update.name, arguments: JSON.stringify(update.input) };
      this.#parts.set(id, [{ id, role: 'assistant', toolCalls: [{ id, type: 'function', function: call }] }]);
      yield { type: 'TOOL_CALL_START', toolCallId: id, toolCallName: call.name, parentMessageId: id };
      yield { type: 'TOOL_CALL_ARGS', toolCallId: id, delta: call.arguments };
      return yield { type: 'TOOL_CALL_END', toolCallId: id };
    }
    if (update.type === 'result') {
      const content = update.error ? JSON.stringify({ error: update.error }) : update.output;
      const [messageId, result] = [`${id}.result`, { role: 'tool', toolCallId: id, content }];
      this.#parts.get(id)!.push({ id: messageId, ...result });
      return yield { type: 'TOOL_CALL_RESULT', messageId, ...result };
    }
    const reasoning = update.kind === 'reasoning';
    const [prefix, role] = reasoning ? ['REASONING_MESSAGE', 'reasoning'] : ['TEXT_MESSAGE', 'assistant'];
    if (update.type === 'delta') {
      this.#parts.get(id)![0]!.content += update.delta;
      yield { type: `${prefix}_CONTENT`, messageId: id, delta: update.delta };
    } else if (update.type === 'open') {
      this.#parts.set(id, [{ id, role, content: '' }]);
      if (reasoning) yield { type: 'REASONING_START', messageId: id };
      yield { type: `${prefix}_START`, messageId: id, role };
    } else {
      yield { type: `${prefix}_END`, messageId: id };
      if (reasoning) yield { type: 'REASONING_END', messageId: id };
    }
  }

  #snapshot(dropped: Message[]): object {
    const kept = [...this.#earlier, ...[...this.#parts.values()].flat()];
    // The client keeps its reasoning when a snapshot has none, so then it can only be emptied.
    const isReasoning = ({ role }: Message) => role === 'reasoning';
    const emptied = kept.some(isReasoning) ? [] : dropped.filter(isReasoning);
    return { type: 'MESSAGES_SNAPSHOT', messages: [...kept, ...emptied.map((each) => ({ ...each, content: '' }))] };
  }
}

async function* eventsOf(turn: ProtocolTurn): AsyncGenerator<string> {
  const run = new Run(runInput.parse(turn.body));
  for (const event of run.start()) yield JSON.stringify(event);
  for await (const update of updatesOf(turn)) for (const event of run.write(update)) yield JSON.stringify(event);
}

export const agUi: Protocol = {
  path: 'ag-ui',
  summary: 'Run a turn for an AG-UI client',
  parse(body) {
    const { threadId, messages } = read(runInput, body, 'the AG-UI request');
    const { id, content } = lastUserMessage(messages, userMessage);
    const message =
      typeof content === 'string'
        ? content
        : content.map((part) => (part.type === 'text' ? part : attachment(part.source.mimeType, part.source.value)));
    return { sessionId: threadId, send: { id, message } };
  },
  respond: (turn) => dataStream(eventsOf(turn)),
};
