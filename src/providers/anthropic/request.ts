import { isRecord } from '../../core/json.js';
import type { AssistantMessage, AssistantPart } from '../../core/messages.js';
import type { ModelRequest, ProviderTool, ToolSpec } from '../../core/provider.js';
import { convertOnce } from '../../platform/memo.js';
import { hasText, type InputPart } from '../content.js';
import { encodeConversation, isOwnReply } from '../conversation.js';
import type { FittedRequest } from '../fit.js';

export const NAME = 'anthropic';

export type Block = Record<string, unknown>;

interface WireMessage {
  role: 'user' | 'assistant';
  content: Block[];
}

const CACHE = { type: 'ephemeral' };
const DEFAULT_MAX_TOKENS = 32_000;

const TOOL_VERSIONS = new Map([
  ['web_search', 'web_search_20250305'],
  ['web_fetch', 'web_fetch_20250910'],
  ['code_execution', 'code_execution_20250825'],
]);

function inputBlock(part: InputPart): Block {
  if (part.type === 'text') return { ...part };
  const source = part.source.type === 'url' ? part.source : { ...part.source, media_type: part.mimeType };
  return part.type === 'image'
    ? { type: 'image', source }
    : { type: 'document', source, title: part.name || undefined };
}

const continuityOf = (part: AssistantPart): Block => (isRecord(part.continuity) ? part.continuity : {});

function replyBlock(part: AssistantPart): Block {
  const kept = continuityOf(part);
  if (part.type === 'text') return { type: 'text', text: part.text, ...kept };
  if (part.type === 'tool-call') return { type: 'tool_use', id: part.id, name: part.name, input: part.parameters };
  return part.type === 'thinking' && !part.redacted ? { type: 'thinking', thinking: part.text ?? '', ...kept } : kept;
}

/** The ids of server tool calls that can be sent: a cancel or a compaction may have parted a call from its result. */
function completeServerCalls({ messages, model }: ModelRequest): Set<unknown> {
  const lastUser = messages.findLastIndex((message) => message.role === 'user');
  const called = new Set<unknown>();
  const complete = new Set<unknown>();
  for (const [index, message] of messages.entries()) {
    if (!isOwnReply(message, NAME, model)) continue;
    const stillRunning = index > lastUser && ['pause_turn', 'tool_use'].includes(message.finishReason ?? '');
    for (const { id, tool_use_id } of message.content.map(continuityOf)) {
      if (id) (stillRunning ? complete : called).add(id);
      if (called.has(tool_use_id)) complete.add(tool_use_id);
    }
  }
  return complete;
}

function encodeReply(parts: AssistantPart[], message: AssistantMessage, serverCalls: Set<unknown>): WireMessage[] {
  const sendable = parts.filter((part) => {
    const id = part.type === 'provider-tool' ? part.id : continuityOf(part).tool_use_id;
    return id === undefined || serverCalls.has(id);
  });
  // A message may not end in thinking, nor a paused one in white space.
  const content = sendable.slice(0, sendable.findLastIndex((part) => part.type !== 'thinking') + 1).map(replyBlock);
  const last = content.at(-1);
  if (message.finishReason === 'pause_turn' && typeof last?.text === 'string') last.text = last.text.trimEnd();
  return last ? [{ role: 'assistant', content }] : [];
}

function encodeMessages(request: FittedRequest): WireMessage[] {
  const serverCalls = completeServerCalls(request);
  return encodeConversation<WireMessage>(request, {
    provider: NAME,
    variant: [...serverCalls].join(),
    resumesPauses: true,
    user: (parts) => ({ role: 'user', content: parts.map(inputBlock) }),
    assistant: (parts, message) => encodeReply(parts, message, serverCalls),
    results: (results) => [
      {
        role: 'user',
        content: results.map(({ id, parts, isError }) => {
          return { type: 'tool_result', tool_use_id: id, content: parts.map(inputBlock), is_error: isError };
        }),
      },
    ],
  });
}

const ownTool = convertOnce(({ name, description, inputSchema }: ToolSpec) => ({
  name,
  description,
  input_schema: inputSchema,
}));

function serverTool({ name, config }: ProviderTool): Block {
  return { type: TOOL_VERSIONS.get(name) ?? name, name: name.replace(/_\d{8}$/, ''), ...config };
}

function toolChoiceOf({ toolChoice, parallelToolCalls }: ModelRequest): Block | undefined {
  if (toolChoice === 'none') return { type: 'none' };
  if (!toolChoice && parallelToolCalls !== false) return undefined;
  const choice = typeof toolChoice === 'object' ? toolChoice : { type: toolChoice === 'required' ? 'any' : 'auto' };
  return parallelToolCalls === false ? { ...choice, disable_parallel_tool_use: true } : choice;
}

function thinkingOf({ reasoning, effort, accepts }: FittedRequest, maxTokens: number): Block | undefined {
  if (effort === 'none') return { type: 'disabled' };
  if (effort === 'minimal') return { type: 'between_tools' };
  if (!effort || !reasoning) return undefined;
  if (accepts.reasoningForm !== 'budget') return { type: 'adaptive', display: 'summarized' };
  return { type: 'enabled', budget_tokens: Math.max(accepts.minReasoningTokens, Math.floor(maxTokens / 2)) };
}

/** The schema and the effort share one object, which the caller's own fields must not displace. */
function outputConfigOf({ outputSchema, reasoning, effort, providerOptions = {} }: FittedRequest): Block | undefined {
  const config = {
    ...(outputSchema && { format: { type: 'json_schema', schema: outputSchema } }),
    ...(!reasoning && effort === 'low' && { effort }),
    ...(isRecord(providerOptions.output_config) && providerOptions.output_config),
  };
  return Object.keys(config).length ? config : undefined;
}

export function requestBody(request: FittedRequest): object {
  const { system = '', maxOutputTokens = DEFAULT_MAX_TOKENS, providerOptions } = request;
  const tools = [...request.tools.map(ownTool), ...(request.providerTools ?? []).map(serverTool)];
  return {
    model: request.model,
    max_tokens: maxOutputTokens,
    // The API moves this breakpoint to the end of each request. The one on the system prompt outlives a compaction.
    cache_control: CACHE,
    system: hasText(system) ? [{ type: 'text', text: system, cache_control: CACHE }] : undefined,
    ...(tools.length > 0 && { tools, tool_choice: toolChoiceOf(request) }),
    thinking: thinkingOf(request, maxOutputTokens),
    temperature: request.temperature,
    top_p: request.topP,
    stop_sequences: request.stop === undefined ? undefined : [request.stop].flat(),
    messages: encodeMessages(request),
    ...providerOptions,
    output_config: outputConfigOf(request),
    stream: true,
  };
}
