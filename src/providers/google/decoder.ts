import type { Json } from '../../core/json.js';
import type { Citation, FinishReason } from '../../core/messages.js';
import type { StreamEvent } from '../../core/provider.js';
import type { TokenCounts } from '../../core/usage.js';
import { type Decoder, type Finish, usageSoFar } from '../exchange.js';
import { providerError, type FailureSource } from '../failures.js';
import { addArgument, type PartialArgument } from './partial-arguments.js';

interface Part {
  text?: string;
  thought?: boolean;
  thoughtSignature?: string;
  functionCall?: {
    id?: string;
    name?: string;
    args?: Record<string, unknown>;
    partialArgs?: PartialArgument[];
    willContinue?: boolean;
  };
  executableCode?: Json;
  codeExecutionResult?: Json;
}

type Source = { uri?: string; title?: string };

interface Candidate {
  content?: { parts?: Part[] };
  finishReason?: string;
  groundingMetadata?: { groundingChunks?: { web?: Source; retrievedContext?: Source; maps?: Source }[] };
  citationMetadata?: { citations?: Source[] };
}

export interface Chunk {
  candidates?: Candidate[];
  promptFeedback?: { blockReason?: string };
  usageMetadata?: Partial<
    Record<`${'prompt' | 'candidates' | 'thoughts' | 'toolUsePrompt' | 'cachedContent'}TokenCount`, number>
  >;
}

const REASONS: [RegExp, FinishReason][] = [
  // Some servers that imitate the API name the call as the reason.
  [/^(STOP|FUNCTION_CALL)$/, 'end_turn'],
  [/^(MAX_TOKENS|TOO_MANY_TOOL_CALLS|CONTINUATION)$/, 'max_tokens'],
  [
    /SAFETY|RECITATION|PROHIBITED|IMAGE|^(LANGUAGE|BLOCKLIST|SPII|MODEL_ARMOR|ESCALATION|PUP_LIMITED_DISABLED)$/,
    'refusal',
  ],
];
const WORTH_ANOTHER_SAMPLE = /^(MALFORMED_.*|UNEXPECTED_TOOL_CALL|OTHER|FINISH_REASON_UNSPECIFIED)$/;

function countsOf(report: NonNullable<Chunk['usageMetadata']>): TokenCounts {
  const { promptTokenCount = 0, toolUsePromptTokenCount = 0, candidatesTokenCount = 0, thoughtsTokenCount } = report;
  return {
    in: promptTokenCount + toolUsePromptTokenCount,
    out: candidatesTokenCount + (thoughtsTokenCount ?? 0),
    cachedIn: report.cachedContentTokenCount,
    reasoningOut: thoughtsTokenCount,
  };
}

export class GeminiDecoder implements Decoder<Chunk> {
  #index = -1;
  /** The text or thought that later pieces add to. One part holds one signature. */
  #run?: { thought: boolean; signed: boolean };
  #lastText?: number;
  #call?: { index: number; args: Record<string, unknown> };
  #called = false;
  #runningCode?: number;
  #reason?: string;
  #blocked?: string;
  #usage?: TokenCounts;
  readonly #citations = new Map<string, Citation>();

  constructor(readonly source: FailureSource) {}

  *read({ candidates, promptFeedback, usageMetadata }: Chunk): Iterable<StreamEvent> {
    const { content, finishReason, groundingMetadata, citationMetadata } = candidates?.[0] ?? {};
    const parts = content?.parts ?? [];
    for (const part of parts) yield* this.#readPart(part);
    // STOP can come in the middle of a reply, so it counts only if no content follows.
    if (finishReason || parts.some((part) => part.text !== '')) this.#reason = finishReason;
    this.#blocked ??= promptFeedback?.blockReason;
    if (usageMetadata?.promptTokenCount !== undefined) yield* usageSoFar((this.#usage = countsOf(usageMetadata)));
    const grounds = groundingMetadata?.groundingChunks?.flatMap(
      (chunk) => chunk.web ?? chunk.retrievedContext ?? chunk.maps ?? [],
    );
    for (const { uri, title } of [...(grounds ?? []), ...(citationMetadata?.citations ?? [])]) {
      this.#citations.set(`${uri} ${title}`, { url: uri, title });
    }
  }

  end(): [...StreamEvent[], Finish] | undefined {
    const detail = this.#blocked ?? this.#reason;
    if (!detail || (detail === 'STOP' && (this.#call || this.#runningCode !== undefined))) return undefined;
    if (!this.#blocked && WORTH_ANOTHER_SAMPLE.test(detail))
      throw providerError('malformed_reply', this.source, { message: detail });
    const reason = this.#blocked ? 'refusal' : (REASONS.find(([pattern]) => pattern.test(detail))?.[1] ?? 'error');
    const usage = this.#usage;
    const index = this.#lastText ?? ++this.#index;
    const citations = [...this.#citations.values()].map((citation): StreamEvent => ({
      type: 'citation',
      index,
      citation,
    }));
    return [
      ...citations,
      { type: 'finish', reason: reason === 'end_turn' && this.#called ? 'tool_use' : reason, detail, usage },
    ];
  }

  *#readPart(part: Part): Iterable<StreamEvent> {
    const { text, thought = false, thoughtSignature, functionCall, executableCode, codeExecutionResult } = part;
    // A signature on blank text is kept as a part of its own, since blank text is never sent back.
    if (text !== undefined && (text.trim() || !thoughtSignature))
      return yield* this.#readText(text, thought, thoughtSignature);
    // The API rejects a part that holds nothing.
    if (Object.keys(part).every((key) => key === 'thought')) return;
    if (text) yield* this.#readText(text, thought);
    this.#run = undefined;
    if (functionCall) return yield* this.#readCall(functionCall, thoughtSignature);
    const index = ++this.#index;
    const code = (at: number) =>
      ({ type: 'provider-tool', index: at, id: `code_${at}`, name: 'code_execution' }) as const;
    if (executableCode) yield { ...code((this.#runningCode = index)), input: executableCode };
    if (codeExecutionResult && this.#runningCode !== undefined) {
      yield { ...code(this.#runningCode), output: codeExecutionResult };
      this.#runningCode = undefined;
    }
    yield { type: 'continuity', index, data: (text ? { ...part, text: '' } : part) as Json };
  }

  *#readText(delta: string, thought: boolean, thoughtSignature?: string): Iterable<StreamEvent> {
    if (!delta) return;
    if (this.#run?.thought !== thought || (thoughtSignature && this.#run.signed)) {
      this.#run = { thought, signed: false };
      this.#index++;
    }
    const index = this.#index;
    if (!thought) this.#lastText = index;
    yield { type: thought ? 'thinking' : 'text', index, delta };
    if (!thoughtSignature) return;
    this.#run.signed = true;
    yield { type: 'continuity', index, data: { thoughtSignature } };
  }

  *#readCall(
    { id, name, args, partialArgs = [], willContinue }: NonNullable<Part['functionCall']>,
    thoughtSignature?: string,
  ): Iterable<StreamEvent> {
    if (name) {
      yield* this.#endCall();
      this.#called = true;
      this.#call = { index: ++this.#index, args: args ?? {} };
      yield { type: 'tool-call', index: this.#index, id, name };
    }
    if (!this.#call) return;
    const data = { ...(id && { id }), ...(thoughtSignature && { thoughtSignature }) };
    if (id || thoughtSignature) yield { type: 'continuity', index: this.#call.index, data };
    for (const argument of partialArgs) addArgument(this.#call.args, argument);
    if (!willContinue) yield* this.#endCall();
  }

  *#endCall(): Iterable<StreamEvent> {
    if (this.#call) yield { type: 'tool-arguments', index: this.#call.index, delta: JSON.stringify(this.#call.args) };
    this.#call = undefined;
  }
}
