import type { Json } from '../../core/json.js';
import type { FinishReason } from '../../core/messages.js';
import type { StreamEvent } from '../../core/provider.js';
import type { TokenCounts } from '../../core/usage.js';
import { type Decoder, type Finish, usageSoFar } from '../exchange.js';
import { classifyFailure, type FailureSource } from '../failures.js';

interface Annotation {
  url?: string;
  title?: string;
  filename?: string;
}

interface Item {
  type: string;
  id?: string;
  call_id?: string;
  name?: string;
  arguments?: string;
  status?: string;
  summary?: { text: string }[];
  content?: { type: string; text?: string; refusal?: string; annotations?: Annotation[] }[];
  [field: string]: unknown;
}

interface WireError {
  type?: string;
  code?: string;
  message?: string;
}

interface Response {
  status?: string;
  output?: Item[];
  error?: WireError;
  incomplete_details?: { reason?: string };
  usage?: {
    input_tokens: number;
    output_tokens: number;
    input_tokens_details?: { cached_tokens?: number; cache_write_tokens?: number };
    output_tokens_details?: { reasoning_tokens?: number };
  };
}

export interface WireEvent extends WireError {
  type: string;
  output_index?: number;
  item_id?: string;
  summary_index?: number;
  delta?: string;
  item?: Item;
  response?: Response;
}

/** Each summary of a reasoning item is a part of its own, with an index between those of the items. */
const SUMMARIES_PER_ITEM = 1000;

const INCOMPLETE: Record<string, FinishReason> = { content_filter: 'refusal', steered: 'error' };

const isHosted = ({ type }: Item) => type.endsWith('_call') && type !== 'function_call';

/** Items are matched by position, since some servers change their ids from one event to the next. */
export class ResponsesDecoder implements Decoder<WireEvent> {
  readonly #opened = new Set<number>();
  readonly #streamed = new Set<number>();
  readonly #done = new Set<number>();
  readonly #positionById = new Map<string, number>();
  #latest = -1;
  #refused = false;
  #called = false;
  #finish?: Finish;

  constructor(readonly source: FailureSource) {}

  *read(event: WireEvent | null): Iterable<StreamEvent> {
    if (!event) return;
    const { delta = '', item, response = {} } = event;
    // Some servers end every response with `completed`, and tell the truth in its status.
    const isMisnamed =
      event.type === 'response.completed' && /^(incomplete|failed|cancelled)$/.test(response.status ?? '');
    const type = isMisnamed ? `response.${response.status}` : event.type;
    const index = (event.output_index ?? this.#positionOf(event)) * SUMMARIES_PER_ITEM;
    if (delta) this.#streamed.add(index);
    yield* usageSoFar(countsOf(response));
    switch (type) {
      case 'response.output_item.added':
        return yield* this.#open(index, item!);
      case 'response.output_item.done':
        return yield* this.#close(index, item!);
      case 'response.output_text.delta':
      case 'response.refusal.delta':
        return yield { type: 'text', index, delta };
      case 'response.reasoning_text.delta':
      case 'response.reasoning.delta':
        return yield { type: 'thinking', index, delta };
      case 'response.reasoning_summary_text.delta':
        return yield { type: 'thinking', index: index + (event.summary_index ?? 0), delta, summary: true };
      case 'response.function_call_arguments.delta':
        // Before its item is known there is no call to add to, and the finished item has all the arguments.
        if (!this.#opened.has(index)) return void this.#streamed.delete(index);
        return yield { type: 'tool-arguments', index, delta };
      case 'error':
      case 'response.failed': {
        const { code, message = 'the response failed' } = response.error ?? event;
        const isTemporary = !code || /server|rate_limit|overloaded|timeout|slow_down/.test(code);
        throw classifyFailure({ code, message, type: isTemporary ? undefined : 'invalid_request' }, this.source);
      }
      case 'response.completed':
      case 'response.incomplete':
      case 'response.cancelled':
        if (!this.#done.size)
          for (const [at, listed] of (response.output ?? []).entries())
            yield* this.#close(at * SUMMARIES_PER_ITEM, listed);
        this.#finish = this.#finishOf(type, response);
    }
  }

  end(): [Finish] | undefined {
    return this.#finish && [this.#finish];
  }

  /** llama.cpp gives no positions, so there the ids and the order of events tell the items apart. */
  #positionOf({ type, item, item_id, delta }: WireEvent): number {
    const ids = [item_id, item?.id, item?.call_id].filter((id) => id !== undefined);
    const known = ids.map((id) => this.#positionById.get(id)).find((position) => position !== undefined);
    if (known !== undefined) return known;
    const isOpen = this.#latest >= 0 && !this.#done.has(this.#latest * SUMMARIES_PER_ITEM);
    if (type === 'response.output_item.added' || (!isOpen && (item || delta))) this.#latest++;
    else if (!isOpen) return 0;
    for (const id of ids) this.#positionById.set(id, this.#latest);
    return this.#latest;
  }

  *#open(index: number, item: Item): Iterable<StreamEvent> {
    if (this.#opened.has(index)) return;
    this.#opened.add(index);
    if (item.type === 'function_call') yield { type: 'tool-call', index, id: item.call_id, name: item.name ?? '' };
    else if (item.type === 'reasoning') yield { type: 'thinking', index, delta: '' };
    else if (item.type === 'message') yield { type: 'text', index, delta: '' };
    else if (isHosted(item)) yield hostedCall(index, item);
  }

  /** Only a finished item is kept for replay: the encrypted reasoning of an earlier event may be partial. */
  *#close(index: number, item: Item): Iterable<StreamEvent> {
    yield* this.#open(index, item);
    this.#done.add(index);
    const unstreamed = (text = '') => (this.#streamed.has(index) ? '' : text);
    const keep = (data: unknown): StreamEvent => ({
      type: 'continuity',
      index,
      data: JSON.parse(JSON.stringify(data)) as Json,
    });
    const content = item.content ?? [];
    if (item.type === 'function_call') {
      this.#called = true;
      yield { type: 'tool-arguments', index, delta: unstreamed(item.arguments) };
      yield keep({ ...item, call_id: undefined, name: undefined, arguments: undefined, status: undefined });
    } else if (item.type === 'message') {
      const annotations = content.flatMap((piece) => piece.annotations ?? []);
      const refusal = content.some((piece) => piece.type === 'refusal') || undefined;
      this.#refused ||= !!refusal;
      yield { type: 'text', index, delta: unstreamed(content.map((piece) => piece.text ?? piece.refusal).join('')) };
      for (const { url, title, filename } of annotations)
        yield { type: 'citation', index, citation: { url, title: title ?? filename } };
      yield keep({ ...item, content: undefined, annotations, refusal });
    } else {
      if (item.type === 'reasoning') {
        yield { type: 'thinking', index, delta: unstreamed(content.map(({ text }) => text).join('')) };
        yield {
          type: 'thinking',
          index,
          delta: unstreamed(item.summary?.map(({ text }) => text).join('')),
          summary: true,
        };
      }
      if (isHosted(item)) {
        const input = (item.action ?? item.code ?? item.queries ?? item.arguments ?? {}) as Json;
        yield {
          ...hostedCall(index, item),
          input,
          output: (item.outputs ?? item.results ?? item.output ?? item.status ?? '') as Json,
        };
      }
      yield keep(item);
    }
  }

  #finishOf(type: string, response: Response): Finish {
    const detail = response.incomplete_details?.reason;
    const complete = this.#refused ? 'refusal' : this.#called ? 'tool_use' : 'end_turn';
    const reason =
      type === 'response.completed'
        ? complete
        : type === 'response.cancelled'
          ? 'error'
          : (INCOMPLETE[detail ?? ''] ?? 'max_tokens');
    return { type: 'finish', reason, detail, usage: countsOf(response) };
  }
}

function countsOf({ usage }: Response): TokenCounts | undefined {
  if (!usage) return undefined;
  return {
    in: usage.input_tokens,
    out: usage.output_tokens,
    cachedIn: usage.input_tokens_details?.cached_tokens,
    cacheWriteIn: usage.input_tokens_details?.cache_write_tokens,
    reasoningOut: usage.output_tokens_details?.reasoning_tokens,
  };
}

function hostedCall(index: number, { id = '', type }: Item) {
  return { type: 'provider-tool', index, id, name: type.replace(/_call$/, '') } as const;
}
