import { isRecord } from '../../core/json.js';
import { type AssistantPart, textOf } from '../../core/messages.js';
import type { ModelRequest, ToolSpec } from '../../core/provider.js';
import { convertOnce } from '../../platform/memo.js';
import type { Capabilities } from '../capabilities.js';
import { fileNote, hasText, type InputPart, textPart } from '../content.js';
import { encodeConversation, type Result } from '../conversation.js';
import type { FittedRequest } from '../fit.js';
import { FOREIGN_SIGNATURE } from '../google/request.js';
import { chatOutputFormat, urlOf } from '../openai-shared.js';
import { withCacheMarks } from './cache-marks.js';

export const NAME = 'openai-compatible';

type Wire = Record<string, unknown>;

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

function encodeReply(parts: AssistantPart[], accepts: Capabilities): Wire[] {
  const text = textOf(parts);
  const calls = parts.filter((part) => part.type === 'tool-call');
  if (!text && !calls.length) return [];
  const reply: Wire = { role: 'assistant', content: text || null };
  if (accepts.needsReasoningBack) reply.reasoning_content = '';
  for (const part of parts) {
    if (part.type === 'tool-call' || !isRecord(part.continuity)) continue;
    const { echo, ...fields } = part.continuity;
    Object.assign(reply, fields);
    if (echo && part.type === 'thinking') reply.reasoning_content = part.text;
  }
  if (!calls.length) return [reply];
  reply.tool_calls = calls.map(({ id, name, parameters, continuity }, position) => ({
    id,
    type: 'function',
    function: { name, arguments: JSON.stringify(parameters) },
    ...(isRecord(continuity) ? continuity : accepts.needsCallSignatures && position === 0 && FOREIGN_CALL),
  }));
  return [reply];
}

function withRepliesAfterResults(messages: Wire[]): Wire[] {
  return messages.flatMap((message, index) => {
    const needsReply = message.role === 'user' && messages[index - 1]?.role === 'tool';
    return needsReply ? [{ role: 'assistant', content: 'I have the results.' }, message] : [message];
  });
}

function encodeMessages(request: FittedRequest): Wire[] {
  const { system = '', accepts } = request;
  const conversation = encodeConversation<Wire>(request, {
    provider: NAME,
    variant: `${accepts.needsReasoningBack} ${accepts.needsCallSignatures}`,
    user: encodeUser,
    assistant: (parts) => encodeReply(parts, accepts),
    results: encodeResults,
  });
  const messages = accepts.needsReplyAfterResults ? withRepliesAfterResults(conversation) : conversation;
  if (hasText(system)) messages.unshift({ role: 'system', content: system });
  return accepts.needsCacheMarks ? withCacheMarks(messages) : messages;
}

const functionTool = convertOnce(({ name, description, inputSchema }: ToolSpec) => ({
  type: 'function',
  function: { name, description, parameters: inputSchema },
}));

function toolFields({ tools: own, providerTools = [], toolChoice, parallelToolCalls }: ModelRequest): Wire {
  const search = providerTools.find(({ name }) => name === 'web_search');
  const tools = [
    ...own.map(functionTool),
    ...providerTools.filter((tool) => tool !== search).map(({ name, config }) => ({ type: name, ...config })),
  ];
  const choice =
    typeof toolChoice === 'object' ? { type: 'function', function: { name: toolChoice.name } } : toolChoice;
  return {
    ...(tools.length > 0 && { tools, tool_choice: choice, parallel_tool_calls: parallelToolCalls }),
    web_search_options: search && { ...search.config },
  };
}

function reasoningFields({ effort, accepts }: FittedRequest): Wire {
  if (!effort) return {};
  const isOn = effort !== 'none';
  if (accepts.reasoningForm === 'switch') return { thinking: { type: isOn ? 'enabled' : 'disabled' } };
  if (accepts.reasoningForm === 'template') return { chat_template_kwargs: { enable_thinking: isOn } };
  return { reasoning_effort: effort };
}

export function requestBody(request: FittedRequest): object {
  const { model, accepts, outputSchema } = request;
  return {
    model,
    ...toolFields(request),
    [accepts.tokenLimitField]: request.maxOutputTokens,
    temperature: request.temperature,
    top_p: request.topP,
    stop: request.stop,
    ...reasoningFields(request),
    response_format: outputSchema && chatOutputFormat(outputSchema),
    stream_options: accepts.takesStreamOptions ? { include_usage: true } : undefined,
    messages: encodeMessages(request),
    ...request.providerOptions,
    stream: true,
  };
}
