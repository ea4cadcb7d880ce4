import type {
  RawContentBlockDelta,
  RawMessageDeltaEvent,
  RawMessageStreamEvent,
  TextCitation,
  Usage,
} from '@anthropic-ai/sdk/resources/messages';
import { isRecord, type Json } from '../../core/json.js';
import type { FinishReason } from '../../core/messages.js';
import type { StreamEvent } from '../../core/provider.js';
import type { TokenCounts } from '../../core/usage.js';
import { type Decoder, type Finish, usageSoFar } from '../exchange.js';
import { type FailureSource, providerError } from '../failures.js';
import type { Block } from './request.js';

type Report = Partial<Usage> & { iterations?: Partial<Usage>[] };

const REASONS = new Map<string, FinishReason>([
  ['end_turn', 'end_turn'],
  ['stop_sequence', 'end_turn'],
  ['tool_use', 'tool_use'],
  ['pause_turn', 'pause_turn'],
  ['compaction', 'pause_turn'],
  ['refusal', 'refusal'],
  ['max_tokens', 'max_tokens'],
  ['model_context_window_exceeded', 'context_window_exceeded'],
]);

function countsOf(report: Report): TokenCounts {
  // What server-side compaction cost shows only in the iterations.
  const parts = report.iterations?.length ? report.iterations : [report];
  const sum = (field: keyof Usage & `${string}_tokens`) => parts.reduce((total, part) => total + (part[field] ?? 0), 0);
  const cachedIn = sum('cache_read_input_tokens');
  const cacheWriteIn = sum('cache_creation_input_tokens');
  const reasoningOut = report.output_tokens_details?.thinking_tokens;
  return {
    in: sum('input_tokens') + cachedIn + cacheWriteIn,
    out: sum('output_tokens'),
    ...(cachedIn > 0 && { cachedIn }),
    ...(cacheWriteIn > 0 && { cacheWriteIn }),
    ...(reasoningOut ? { reasoningOut } : {}),
  };
}

const isServerCall = (block: Block) => String(block.type).endsWith('_tool_use');

export class MessagesDecoder implements Decoder<RawMessageStreamEvent> {
  readonly #open = new Map<number, { block: Block; json: string; citations: TextCitation[] }>();
  readonly #serverCalls = new Map<unknown, { type: 'provider-tool'; id: string; name: string; index: number }>();
  #report: Report = {};
  #ending?: RawMessageDeltaEvent.Delta;
  #stopped = false;

  constructor(readonly source: FailureSource) {}

  *read(event: RawMessageStreamEvent): Iterable<StreamEvent> {
    switch (event.type) {
      case 'message_start':
        return yield* this.#count(event.message.usage);
      case 'content_block_start':
        return yield* this.#start(event.index, { ...event.content_block });
      case 'content_block_delta':
        return yield* this.#extend(event.index, event.delta);
      case 'content_block_stop':
        return yield* this.#stop(event.index);
      case 'message_delta':
        if (event.delta.stop_reason) this.#ending = event.delta;
        return yield* this.#count(event.usage);
      case 'message_stop':
        this.#stopped = true;
    }
  }

  end(): [Finish] | undefined {
    if (!this.#stopped || !this.#ending) return undefined;
    const { stop_reason: stopReason, stop_details: details } = this.#ending;
    if (stopReason === 'schema_enforcement_failed') {
      throw providerError('malformed_reply', this.source, { message: 'the reply did not match its schema' });
    }
    const reason = REASONS.get(stopReason ?? '');
    const detail = details?.explanation ?? details?.category ?? (reason ? undefined : `stop reason ${stopReason}`);
    return [{ type: 'finish', reason: reason ?? 'error', usage: countsOf(this.#report), ...(detail && { detail }) }];
  }

  /** Counts are cumulative, and a later report may leave some out. */
  #count(report: object = {}): StreamEvent[] {
    const known = Object.entries(report).filter(([, value]) => value !== null);
    this.#report = { ...this.#report, ...Object.fromEntries(known) };
    return usageSoFar(countsOf(this.#report));
  }

  *#start(index: number, block: Block): Iterable<StreamEvent> {
    this.#open.set(index, { block, json: '', citations: [] });
    const {
      id,
      name,
      text = '',
      thinking = '',
    } = block as { id: string; name: string; text?: string; thinking?: string };
    if (block.type === 'text') yield { type: 'text', index, delta: text };
    else if (block.type === 'thinking') yield { type: 'thinking', index, delta: thinking };
    else if (block.type === 'redacted_thinking') yield { type: 'thinking', index, delta: '', redacted: true };
    else if (block.type === 'tool_use') yield { type: 'tool-call', index, id, name };
    else if (isServerCall(block)) {
      const call = { type: 'provider-tool' as const, index, id, name };
      this.#serverCalls.set(id, call);
      yield call;
    }
  }

  *#extend(index: number, delta: RawContentBlockDelta): Iterable<StreamEvent> {
    const open = this.#open.get(index);
    if (!open) return;
    switch (delta.type) {
      case 'text_delta':
        return yield { type: 'text', index, delta: delta.text };
      case 'thinking_delta':
        return yield { type: 'thinking', index, delta: delta.thinking };
      case 'input_json_delta':
        open.json += delta.partial_json;
        if (open.block.type === 'tool_use') yield { type: 'tool-arguments', index, delta: delta.partial_json };
        return;
      case 'citations_delta': {
        const cited = delta.citation;
        open.citations.push(cited);
        const url = 'url' in cited ? cited.url : undefined;
        const title = ('title' in cited ? cited.title : cited.document_title) ?? undefined;
        return yield { type: 'citation', index, citation: { url, title, citedText: cited.cited_text } };
      }
      default:
        // Signatures, and the deltas of blocks that are only sent back, name the fields that they fill.
        for (const [field, value] of Object.entries(delta)) {
          const before = open.block[field];
          if (field !== 'type') open.block[field] = typeof before === 'string' ? before + (value ?? '') : value;
        }
    }
  }

  /** Only a finished block gets its continuity, so half of one is never sent back. */
  *#stop(index: number): Iterable<StreamEvent> {
    const open = this.#open.get(index);
    if (!open) return;
    const { block, json, citations } = open;
    const keep = (data: unknown): StreamEvent => ({ type: 'continuity', index, data: data as Json });
    if (block.type === 'text') {
      if (citations.length) yield keep({ citations });
    } else if (block.type === 'thinking') {
      if (block.signature) yield keep({ signature: block.signature });
    } else if (block.type === 'tool_use') {
      const whole = !json && isRecord(block.input) && Object.keys(block.input).length > 0;
      if (whole) yield { type: 'tool-arguments', index, delta: JSON.stringify(block.input) };
    } else {
      try {
        if (json) block.input = JSON.parse(json);
      } catch {
        // The output limit cut the input short. The stop reason says so.
        return;
      }
      const call = this.#serverCalls.get(block.tool_use_id ?? block.id);
      if (call)
        yield isServerCall(block)
          ? { ...call, input: block.input as Json }
          : { ...call, output: block.content as Json };
      yield keep(block);
    }
  }
}
