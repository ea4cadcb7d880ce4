import { LonghaulError } from './errors.js';
import type { MaybePromise } from './json.js';
import type { AssistantMessage, Message, UserContent } from './messages.js';
import { refuseUnknownOptions } from './options.js';
import type { ModelRequest, Provider, ProviderTool, ToolSpec } from './provider.js';

export type CompactionTrigger = 'manual' | 'beforeTurn' | 'afterTurn' | 'betweenSteps' | 'overflow';

/** A local estimate, in tokens, of what the next request would hold. */
export interface ContextUsage {
  total: number;
  system: number;
  tools: number;
  mcpTools: number;
  providerTools: number;
  messages: number;
  limit: number;
  free: number;
}

export interface CompactionContext {
  usage: ContextUsage;
  trigger: CompactionTrigger;
  /** The same on every attempt of one compaction. */
  id: string;
  /** In mid-turn, the id of the message that opened the turn. An earlier compaction may have replaced that message. */
  taskId?: string;
  signal: AbortSignal;
  /** Shows progress (0 to 1) or the summary so far to readers of the session. */
  emit: (update: { summary?: string; progress?: number }) => void;
  /**
   * Makes one model request, by default to the agent's own model, and adds its usage to the session's.
   * Let its errors pass: retryable ones retry the compaction.
   */
  generate: (
    request: Pick<ModelRequest, 'system' | 'messages' | 'maxOutputTokens'> & { provider?: Provider; model?: string },
  ) => Promise<AssistantMessage>;
}

export interface CompactionConfig {
  /** Returns the conversation that replaces `messages`. Every tool call in it must be followed by its result. */
  compact(
    state: { messages: Message[] },
    context: CompactionContext,
  ): MaybePromise<{ messages: Message[]; summary?: string }>;
  /** Asked at each enabled trigger; absent means yes. A manual compaction and an overflow do not ask. */
  shouldCompactOnTrigger?(
    state: { messages: Message[] },
    context: { usage: ContextUsage; trigger: CompactionTrigger },
  ): boolean;
  /** `overflow` is on unless set to `false`; the others are off unless set. */
  triggers?: { beforeTurn?: boolean; afterTurn?: boolean; betweenSteps?: boolean; overflow?: boolean };
}

export const TRIGGER_NAMES = ['beforeTurn', 'afterTurn', 'betweenSteps', 'overflow'] as const;

/** Throws unless `config` can compact. `owner` names it in the error. */
export function checkCompaction(owner: string, config: CompactionConfig): void {
  if (typeof config?.compact !== 'function') {
    throw new LonghaulError('INVALID_OPTION', `${owner} needs a compact() function, as promptCompactor() has.`);
  }
  // A compactor that is an instance of a class has fields of its own.
  if (Object.getPrototypeOf(config) === Object.prototype)
    refuseUnknownOptions(owner, config, ['compact', 'shouldCompactOnTrigger', 'triggers']);
  refuseUnknownOptions(`The triggers of ${owner}`, config.triggers, TRIGGER_NAMES);
}

/** Used for a model whose window is not known. Overflow recovery covers a smaller one. */
export const DEFAULT_CONTEXT_WINDOW = 128_000;

export const CHARACTERS_PER_TOKEN = 3;

/** Providers bill an image or a document by what it shows, not by the length of its base64. */
const TOKENS_PER_BINARY_FILE = 1600;

export const estimateTokens = (text: string): number => Math.ceil(text.length / CHARACTERS_PER_TOKEN);

const sum = <T>(items: readonly T[], measure: (item: T) => number) =>
  items.reduce((total, item) => total + measure(item), 0);
const jsonTokens = (value: unknown) => estimateTokens(JSON.stringify(value));

function contentTokens(content: UserContent | AssistantMessage['content']): number {
  if (typeof content === 'string') return estimateTokens(content);
  return sum<(typeof content)[number]>(content, (part) => {
    if (part.type === 'text') return estimateTokens(part.text);
    if (part.type === 'thinking') return estimateTokens(part.text ?? part.summary ?? '');
    if (part.type !== 'file') return jsonTokens({ ...part, continuity: undefined });
    return part.file.source.type === 'text' ? estimateTokens(part.file.source.content) : TOKENS_PER_BINARY_FILE;
  });
}

// Committed messages never change, and every step asks again about all of them.
const measured = new WeakMap<Message, number>();

export function messageTokens(message: Message): number {
  let tokens = measured.get(message);
  if (tokens === undefined) {
    tokens =
      message.role === 'tool'
        ? sum(message.content, (item) => contentTokens(item.content))
        : contentTokens(message.content);
    measured.set(message, tokens);
  }
  return tokens;
}

// A tool keeps its schema object from one step to the next, and that is most of its length.
const schemaLengths = new WeakMap<object, number>();

function toolTokens(tool: ToolSpec): number {
  const { inputSchema } = tool;
  if (!schemaLengths.has(inputSchema)) schemaLengths.set(inputSchema, JSON.stringify(inputSchema).length);
  const restLength = JSON.stringify({ ...tool, inputSchema: {} }).length - '{}'.length;
  return Math.ceil((restLength + schemaLengths.get(inputSchema)!) / CHARACTERS_PER_TOKEN);
}

export function estimateContext(request: {
  system?: string;
  tools: readonly ToolSpec[];
  mcpTools: readonly ToolSpec[];
  providerTools: readonly ProviderTool[];
  messages: readonly Message[];
  limit: number;
}): ContextUsage {
  const pieces = {
    system: estimateTokens(request.system ?? ''),
    tools: sum(request.tools, toolTokens),
    mcpTools: sum(request.mcpTools, toolTokens),
    providerTools: sum(request.providerTools, jsonTokens),
    messages: sum(request.messages, messageTokens),
  };
  const total = sum(Object.values(pieces), (tokens) => tokens);
  return { total, ...pieces, limit: request.limit, free: Math.max(0, request.limit - total) };
}
