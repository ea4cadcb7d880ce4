import type { Json, JsonSchema } from './json.js';
import type { Citation, FinishReason, Message } from './messages.js';
import type { TokenCounts } from './usage.js';

export type ToolChoice = 'auto' | 'none' | 'required' | { type: 'tool'; name: string };

export interface RequestOptions {
  reasoning?: boolean;
  maxOutputTokens?: number;
  temperature?: number;
  topP?: number;
  stop?: string | string[];
  toolChoice?: ToolChoice;
  /** `false` asks the model for one call at a time, and runs the calls of a reply one by one. */
  parallelToolCalls?: boolean;
  /** Fields of the provider's own request body, applied last. */
  providerOptions?: Record<string, unknown>;
}

export interface ToolSpec {
  name: string;
  description: string;
  inputSchema: JsonSchema;
}

/** A tool that the provider runs itself, such as `web_search`. */
export interface ProviderTool {
  type: 'provider';
  name: string;
  config?: Record<string, unknown>;
}

export interface ModelRequest extends RequestOptions {
  model: string;
  system?: string;
  /** The whole conversation. The objects are shared between requests: do not change them. */
  messages: readonly Message[];
  tools: readonly ToolSpec[];
  providerTools?: readonly ProviderTool[];
  /** The JSON Schema that the final answer must match. */
  outputSchema?: JsonSchema;
  sessionId?: string;
  /** Aborted when the turn is cancelled or the stream stalls: close the connection. */
  signal: AbortSignal;
}

/**
 * One piece of a streamed reply. Events with the same `index` build one part, and parts keep the order in which they
 * first appear. Without an `index`, an event continues the last part if that is of its kind, or starts a new one.
 */
export type StreamEvent =
  | { type: 'text'; delta: string; index?: number }
  | { type: 'citation'; citation: Citation; index?: number }
  | { type: 'thinking'; delta: string; index?: number; summary?: boolean; redacted?: boolean }
  /** Opens a call. Give whole `parameters`, or follow with `tool-arguments`. */
  | { type: 'tool-call'; name: string; id?: string; parameters?: Record<string, unknown>; index?: number }
  | { type: 'tool-arguments'; delta: string; index?: number }
  /** A tool that the provider runs. Send it again with the same `index` to add its input or output. */
  | { type: 'provider-tool'; id: string; name: string; input?: Json; output?: Json; index: number }
  /** Sets the `continuity` of the part at `index`. If there is no such part, adds an `opaque` one. */
  | { type: 'continuity'; data: Json; index: number }
  /** What the API has counted so far. If the stream breaks off, this is billed in place of an estimate. */
  | { type: 'usage'; usage: TokenCounts }
  /** The request was not sent as it was asked for. Readers of a session are told of each `message` once. */
  | { type: 'notice'; message: string }
  /** Shows that a silent stream is alive. */
  | { type: 'ping' }
  /** The last event. A stream that ends without it was cut, and is retried. */
  | { type: 'finish'; reason: FinishReason; usage?: TokenCounts; detail?: string };

export interface Provider {
  /** Recorded on each reply and in `usage.breakdown`. */
  readonly name?: string;
  /** The `gen_ai.provider.name` of its spans, where OpenTelemetry's conventions have another name than `name`. */
  readonly telemetryName?: string;
  /** Whose prices and context windows apply: a provider id of genai-prices, such as `anthropic`, or an API's URL. */
  readonly vendor?: string;
  /** The window in tokens, for a server that tells it. It is asked before each request, so remember the answer. */
  contextWindow?(model: string, signal: AbortSignal): Promise<number | undefined>;
  /** Makes one request and never retries it. Throw a `ProviderError` to say whether Longhaul should. */
  stream(request: ModelRequest): AsyncIterable<StreamEvent>;
}
