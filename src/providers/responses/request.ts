import { fingerprint, isRecord } from '../../core/json.js';
import type { AssistantPart } from '../../core/messages.js';
import type { ProviderTool, ToolSpec } from '../../core/provider.js';
import { convertOnce } from '../../platform/memo.js';
import { hasText, type InputPart } from '../content.js';
import { encodeConversation } from '../conversation.js';
import type { FittedRequest } from '../fit.js';
import { chatOutputFormat, outputFormat, urlOf } from '../openai-shared.js';

type Item = Record<string, unknown>;

function inputContent(part: InputPart): Item {
  if (part.type === 'text') return { type: 'input_text', text: part.text };
  if (part.type === 'image') return { type: 'input_image', image_url: urlOf(part), detail: 'auto' };
  const source =
    part.source.type === 'url' ? { file_url: part.source.url } : { filename: part.name, file_data: urlOf(part) };
  return { type: 'input_file', ...source };
}

function replyItem(part: AssistantPart): Item {
  const kept = isRecord(part.continuity) ? part.continuity : undefined;
  if (part.type === 'tool-call') {
    return {
      ...kept,
      type: 'function_call',
      call_id: part.id,
      name: part.name,
      arguments: JSON.stringify(part.parameters),
    };
  }
  if (part.type !== 'text') return { ...kept };
  const { annotations = [], refusal, ...message } = kept ?? {};
  const content = refusal
    ? { type: 'refusal', refusal: part.text }
    : { type: 'output_text', text: part.text, annotations };
  return { ...message, type: 'message', role: 'assistant', content: [content] };
}

function encodeInput(request: FittedRequest, provider: string): Item[] {
  return encodeConversation<Item>(request, {
    provider,
    user: (parts) => ({ role: 'user', content: parts.map(inputContent) }),
    assistant(parts) {
      // Reasoning is rejected without the item that followed it, and one that was cut short has lost its id.
      const isFollowed = (at: number) =>
        parts.slice(at).find(({ type }) => type !== 'thinking')?.continuity !== undefined;
      return parts.filter(({ type }, at) => type !== 'thinking' || isFollowed(at)).map(replyItem);
    },
    results: (results) =>
      results.map(({ id, parts }) => {
        const output = parts.length === 1 && parts[0]!.type === 'text' ? parts[0]!.text : parts.map(inputContent);
        return { type: 'function_call_output', call_id: id, output };
      }),
  });
}

const functionTool = convertOnce(({ name, description, inputSchema }: ToolSpec) => ({
  type: 'function',
  name,
  description,
  parameters: inputSchema,
  // Left unsaid, this would make the API require every optional parameter.
  strict: false,
}));

function hostedTool({ name, config }: ProviderTool): Item {
  return name === 'code_execution'
    ? { type: 'code_interpreter', container: { type: 'auto' }, ...config }
    : { type: name, ...config };
}

function reasoningOf({ reasoning, effort }: FittedRequest): Item | undefined {
  return effort && { effort, summary: reasoning && effort !== 'none' ? 'auto' : undefined };
}

export function requestBody(request: FittedRequest, provider: string): Item {
  const { model, system = '', toolChoice, outputSchema, sessionId, accepts, providerOptions = {} } = request;
  const tools = [...request.tools.map(functionTool), ...(request.providerTools ?? []).map(hostedTool)];
  const choice = typeof toolChoice === 'object' ? { type: 'function', name: toolChoice.name } : toolChoice;
  const reasons = accepts.reasoning && (request.reasoning || accepts.encryptsReasoning);
  return {
    model,
    instructions: hasText(system) ? system : undefined,
    ...(tools.length > 0 && { tools, tool_choice: choice, parallel_tool_calls: request.parallelToolCalls }),
    reasoning: reasoningOf(request),
    max_output_tokens: request.maxOutputTokens,
    temperature: request.temperature,
    top_p: request.topP,
    store: false,
    include: reasons ? ['reasoning.encrypted_content'] : undefined,
    // Sends a session's requests to the same cache.
    prompt_cache_key: sessionId && fingerprint(sessionId),
    input: encodeInput(request, provider),
    response_format: accepts.schemaInChatField && outputSchema ? chatOutputFormat(outputSchema) : undefined,
    ...providerOptions,
    // Verbosity is set in the same object, and must not displace the schema.
    ...(outputSchema && {
      text: {
        format: { type: 'json_schema', ...outputFormat(outputSchema) },
        ...(isRecord(providerOptions.text) && providerOptions.text),
      },
    }),
    stream: true,
  };
}
