import { isRecord } from '../../core/json.js';
import { type AssistantPart, textOf } from '../../core/messages.js';
import type { ModelRequest } from '../../core/provider.js';
import { fileNote, hasText, type InputPart, textPart } from '../content.js';
import { encodeConversation, type Result } from '../conversation.js';
import type { Endpoint } from '../endpoint.js';
import { FOREIGN_SIGNATURE } from '../google/request.js';
import { outputFormat, takesNoEffort, urlOf } from '../openai-shared.js';

export const NAME = 'openai-compatible';

type Wire = Record<string, unknown>;

/** Where servers differ. They are known by host or by model, since a gateway passes their demands on. */
function quirksOf(model: string, { url, official }: Endpoint) {
  const mistralHost = url.hostname.endsWith('mistral.ai');
  return {
    mistral: mistralHost || /(mi[sx]|mini|magi|code|dev|pix)s?tral/i.test(model),
    reportsUsageUnasked: mistralHost,
    wantsReasoningBack: url.hostname.endsWith('deepseek.com') || /^deepseek-(chat|reasoner|v\d)/.test(model),
    wantsSignatures: /^(models\/)?gemini-([3-9]|.*latest)/.test(model),
    tokenLimitField: official || /^(o\d|gpt-[5-9])/.test(model) ? 'max_completion_tokens' : 'max_tokens',
  };
}

type Quirks = ReturnType<typeof quirksOf>;

const FOREIGN_CALL = { extra_content: { google: { thought_signature: FOREIGN_SIGNATURE } } };

function contentPart(part: InputPart): object {
  if (part.type === 'text') return part;
  const { source } = part;
  const url = urlOf(part);
  if (part.type === 'image') return { type: 'image_url', image_url: { url } };
  return source.type === 'url' ? fileNote(part) : { type: 'file', file: { filename: part.name, file_data: url } };
}

const joinText = (parts: InputPart[]) =>
  parts.map((part) => (part.type === 'text' ? part.text : `[${part.name} follows the tool results.]`)).join('\n\n');

function encodeUser(parts: InputPart[]): Wire {
  // Text-only servers take nothing but a string.
  return {
    role: 'user',
    content: parts.every((part) => part.type === 'text') ? joinText(parts) : parts.map(contentPart),
  };
}

/** A tool message holds only text, so its media follow in a user message. */
function encodeResults(results: Result[]): Wire[] {
  const media = results.flatMap(({ id, parts }) => {
    const files = parts.filter((part) => part.type !== 'text');
    return files.length ? [textPart(`Files from the tool call ${id}:`), ...files] : [];
  });
  const answers = results.map(({ id, parts }) => ({ role: 'tool', tool_call_id: id, content: joinText(parts) }));
  return media.length ? [...answers, encodeUser(media)] : answers;
}

function encodeReply(parts: AssistantPart[], quirks: Quirks): Wire | undefined {
  const text = textOf(parts);
  const calls = parts.filter((part) => part.type === 'tool-call');
  if (!text && !calls.length) return undefined;
  const reply: Wire = { role: 'assistant', content: text || null };
  if (quirks.wantsReasoningBack) reply.reasoning_content = '';
  for (const part of parts) {
    if (part.type === 'tool-call' || !isRecord(part.continuity)) continue;
    const { echo, ...fields } = part.continuity;
    Object.assign(reply, fields);
    if (echo && part.type === 'thinking') reply.reasoning_content = part.text;
  }
  if (!calls.length) return reply;
  reply.tool_calls = calls.map(({ id, name, parameters, continuity }, position) => ({
    id,
    type: 'function',
    function: { name, arguments: JSON.stringify(parameters) },
    ...(isRecord(continuity) ? continuity : quirks.wantsSignatures && position === 0 && FOREIGN_CALL),
  }));
  return reply;
}

function encodeMessages(request: ModelRequest, quirks: Quirks): Wire[] {
  const { system = '' } = request;
  const conversation = encodeConversation<Wire>(request, {
    provider: NAME,
    callId: quirks.mistral ? /^[a-zA-Z0-9]{9}$/ : /^.{1,40}$/,
    user: encodeUser,
    assistant: (parts) => encodeReply(parts, quirks),
    results: encodeResults,
  }).flatMap((message, index, all) => {
    const needsReply = quirks.mistral && message.role === 'user' && all[index - 1]?.role === 'tool';
    return needsReply ? [{ role: 'assistant', content: 'I have the results.' }, message] : [message];
  });
  return hasText(system) ? [{ role: 'system', content: system }, ...conversation] : conversation;
}

function toolFields({ tools: own, providerTools = [], toolChoice, parallelToolCalls }: ModelRequest): Wire {
  const search = providerTools.find(({ name }) => name === 'web_search');
  const tools = [
    ...own.map(({ name, description, inputSchema }) => {
      return { type: 'function', function: { name, description, parameters: inputSchema } };
    }),
    ...providerTools.filter((tool) => tool !== search).map(({ name, config }) => ({ type: name, ...config })),
  ];
  const choice =
    typeof toolChoice === 'object' ? { type: 'function', function: { name: toolChoice.name } } : toolChoice;
  return {
    ...(tools.length > 0 && { tools, tool_choice: choice, parallel_tool_calls: parallelToolCalls }),
    web_search_options: search && { ...search.config },
  };
}

export function requestBody(request: ModelRequest, endpoint: Endpoint): object {
  const { model, reasoning, outputSchema: schema } = request;
  const quirks = quirksOf(model, endpoint);
  return {
    model,
    ...toolFields(request),
    [quirks.tokenLimitField]: request.maxOutputTokens,
    temperature: request.temperature,
    top_p: request.topP,
    stop: request.stop,
    ...(reasoning && { reasoning_effort: 'medium' }),
    ...(reasoning === false && takesNoEffort(model) && { reasoning_effort: 'none' }),
    response_format: schema && {
      type: 'json_schema',
      json_schema: outputFormat(schema),
    },
    stream_options: quirks.reportsUsageUnasked ? undefined : { include_usage: true },
    messages: encodeMessages(request, quirks),
    ...request.providerOptions,
    stream: true,
  };
}
