import type { Json } from '../../core/json.js';
import type { FinishReason } from '../../core/messages.js';
import type { StreamEvent } from '../../core/provider.js';
import type { TokenCounts } from '../../core/usage.js';
import { type Decoder, type Finish, usageSoFar } from '../exchange.js';
import { type FailureSource, providerError } from '../failures.js';
import { CallAssembler, type CallFragment } from './calls.js';

// The SDK's types describe OpenAI alone. These describe what compatible servers send.
type Loose<Fields> = { [Field in keyof Fields]?: Fields[Field] | null };
type Content = string | { type: string; text?: string; thinking?: Content }[];
type Detail = Record<string, Json>;

type Delta = Loose<{
  content: Content;
  refusal: string;
  reasoning_content: string;
  reasoning: string;
  reasoning_details: Detail[];
  annotations: { url_citation?: { url: string; title?: string; content?: string } }[];
  tool_calls: CallFragment[];
  function_call: CallFragment['function'];
  extra_content: Json;
}>;

type Report = Loose<{
  prompt_tokens: number;
  completion_tokens: number;
  total_tokens: number;
  prompt_cache_hit_tokens: number;
  prompt_tokens_details: Loose<{ cached_tokens: number; cache_write_tokens: number }>;
  completion_tokens_details: Loose<{ reasoning_tokens: number }>;
}>;

export type Chunk = Loose<{
  choices: Loose<{ index: number; delta: Delta; finish_reason: string }>[];
  usage: Report;
  x_groq: Loose<{ usage: Report }>;
}> | null;

const THINKING = 0;
const TEXT = 1;
const FIRST_CALL = 2;

const CALLED = ['tool_calls', 'function_call'];
const COMPLETE = [...CALLED, 'stop', 'end_turn', 'stop_sequence', 'eos', 'eos_token'];
const OTHER_REASONS = new Map<string, FinishReason>([
  ['length', 'max_tokens'],
  ['model_length', 'context_window_exceeded'],
  ['content_filter', 'refusal'],
  ['pause_turn', 'pause_turn'],
]);
const SERVER_FAULTS = ['error', 'insufficient_system_resource'];

function countsOf(report: Report): TokenCounts {
  const input = report.prompt_tokens ?? 0;
  const output = report.completion_tokens ?? 0;
  const cachedIn = report.prompt_tokens_details?.cached_tokens ?? report.prompt_cache_hit_tokens;
  const cacheWriteIn = report.prompt_tokens_details?.cache_write_tokens;
  const reasoningOut = report.completion_tokens_details?.reasoning_tokens;
  return {
    in: input,
    // xAI leaves reasoning out of the completion tokens, but not out of the total.
    out: Math.max(output, (report.total_tokens ?? 0) - input),
    ...Object.fromEntries(Object.entries({ cachedIn, cacheWriteIn, reasoningOut }).filter(([, count]) => count)),
  };
}

function* contentEvents(content: Content | null | undefined, type: 'text' | 'thinking'): Iterable<StreamEvent> {
  if (!content) return;
  if (typeof content === 'string') return yield { type, index: type === 'text' ? TEXT : THINKING, delta: content };
  for (const part of content) {
    yield* part.type === 'thinking' ? contentEvents(part.thinking, 'thinking') : contentEvents(part.text, type);
  }
}

export class ChatDecoder implements Decoder<Chunk> {
  readonly #calls = new CallAssembler(FIRST_CALL);
  readonly #details: Detail[] = [];
  /** Fields to send back with the message. `echo` asks for the thinking text, as `reasoning_content`. */
  readonly #kept: Record<string, Json> = {};
  #refused = false;
  #reason?: string;
  #report?: Report;

  constructor(readonly source: FailureSource) {}

  *read(chunk: Chunk): Iterable<StreamEvent> {
    const report = chunk?.usage ?? chunk?.x_groq?.usage;
    if (report) yield* usageSoFar(countsOf((this.#report = report)));
    const choice = chunk?.choices?.find(({ index }) => !index);
    this.#reason = choice?.finish_reason || this.#reason;
    const delta = choice?.delta;
    if (!delta) return;

    if (delta.reasoning_content) this.#kept.echo = true;
    if (delta.extra_content) this.#kept.extra_content = delta.extra_content;
    if (delta.refusal) this.#refused = true;
    for (const detail of delta.reasoning_details ?? []) this.#addDetail(detail);
    yield* contentEvents(delta.reasoning_content || delta.reasoning, 'thinking');
    yield* contentEvents(delta.content, 'text');
    yield* contentEvents(delta.refusal, 'text');
    for (const { url_citation: cited } of delta.annotations ?? []) {
      if (!cited) continue;
      yield {
        type: 'citation',
        index: TEXT,
        citation: { url: cited.url, title: cited.title, citedText: cited.content },
      };
    }
    for (const fragment of delta.tool_calls ?? []) yield* this.#calls.add(fragment);
    if (delta.function_call) yield* this.#calls.add({ function: delta.function_call });
  }

  end(): [...StreamEvent[], Finish] | undefined {
    const said = this.#reason;
    if (!said) return undefined;
    const detail = `finish reason ${said}`;
    if (SERVER_FAULTS.includes(said)) throw providerError('server_error', this.source, { message: detail });
    // Servers say `stop` after calls, and after a refusal.
    const hasCalled = this.#calls.any || CALLED.includes(said);
    const byContent = this.#refused ? 'refusal' : hasCalled ? 'tool_use' : 'end_turn';
    const reason = COMPLETE.includes(said) ? byContent : OTHER_REASONS.get(said);
    const usage = this.#report && countsOf(this.#report);
    const finish: Finish = { type: 'finish', reason: reason ?? 'error', usage, ...(!reason && { detail }) };
    if (this.#details.length) this.#kept.reasoning_details = this.#details;
    return Object.keys(this.#kept).length
      ? [{ type: 'continuity', index: THINKING, data: this.#kept }, finish]
      : [finish];
  }

  /** OpenRouter streams each reasoning block in pieces, and its signature covers the whole. */
  #addDetail(detail: Detail): void {
    const last = this.#details.at(-1);
    if (!last || last.type !== detail.type || last.index !== detail.index || 'data' in detail) {
      return void this.#details.push({ ...detail });
    }
    for (const [field, value] of Object.entries(detail)) {
      const before = last[field];
      const grows =
        (field === 'text' || field === 'summary') && typeof before === 'string' && typeof value === 'string';
      if (value) last[field] = grows ? before + value : value;
    }
  }
}
