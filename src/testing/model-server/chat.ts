import { z } from 'zod';
import { type AssistantPart, type FilePart, type FinishReason, type TextPart, textOf } from '../../core/messages.js';
import type { Beat, ScriptedError, ScriptRequest } from '../script.js';
import {
  bearerToken,
  blocks,
  filePart,
  identifier,
  parse,
  parseObject,
  reject,
  Transcript,
  userContent,
  type WireApi,
} from './wire.js';

const text = z.object({ type: z.literal('text'), text: z.string() });
const userPart = z.discriminatedUnion('type', [
  text.extend({ text: z.string().regex(/\S/, 'text content must contain non-whitespace text') }),
  z.object({ type: z.literal('image_url'), image_url: z.object({ url: z.string() }) }),
  z.object({ type: z.literal('file'), file: z.object({ filename: z.string(), file_data: z.string() }) }),
]);
const call = z.object({
  id: z.string().min(1).max(40),
  type: z.literal('function'),
  function: z.object({ name: identifier(64), arguments: z.string() }),
});
const assistant = z.object({
  role: z.literal('assistant'),
  content: blocks(text).nullish(),
  reasoning_content: z.string().optional(),
  tool_calls: z.array(call).min(1).optional(),
});
const tool = z.object({
  name: identifier(64),
  description: z.string().default(''),
  parameters: z.record(z.string(), z.unknown()).default({}),
});
const requestShape = z.object({
  model: z.string().min(1),
  stream: z.literal(true, 'the model server only streams'),
  tools: z
    .array(z.object({ type: z.literal('function'), function: tool }))
    .min(1)
    .optional(),
  tool_choice: z.unknown().optional(),
  parallel_tool_calls: z.boolean().optional(),
  messages: z
    .array(
      z.discriminatedUnion('role', [
        z.object({ role: z.enum(['system', 'developer']), content: blocks(text) }),
        z.object({ role: z.literal('user'), content: blocks(userPart) }),
        z.object({ role: z.literal('tool'), tool_call_id: z.string(), content: blocks(text) }),
        assistant,
      ]),
    )
    .min(1),
});
const usageRequest = z.object({ stream_options: z.object({ include_usage: z.literal(true) }) });

function readPart(part: z.output<typeof userPart>): TextPart | FilePart {
  if (part.type === 'text') return part;
  return part.type === 'file'
    ? mediaPart('document', part.file.file_data, part.file.filename)
    : mediaPart('image', part.image_url.url);
}

export function mediaPart(kind: 'image' | 'document', url: string, name?: string): FilePart {
  const [prefix, mimeType] = /^data:([^;,]*);base64,/.exec(url) ?? [];
  const source = prefix ? { type: 'base64' as const, data: url.slice(prefix.length) } : { type: 'url' as const, url };
  return filePart(kind, source, mimeType, name);
}

function requireAnswers({ unanswered }: Transcript): void {
  if (!unanswered) return;
  reject(`An assistant message with 'tool_calls' must be followed by tool messages responding to: ${unanswered}`);
}

function readAssistant(message: z.output<typeof assistant>, transcript: Transcript, at: string): void {
  const content: AssistantPart[] = [];
  const said = textOf(message.content ?? []);
  if (!said.trim() && !message.tool_calls) reject(`${at}: an assistant message must have either content or tool_calls`);
  if (message.reasoning_content) content.push({ type: 'thinking', text: message.reasoning_content });
  if (said) content.push({ type: 'text', text: said });
  for (const { id, function: called } of message.tool_calls ?? []) {
    if (!transcript.call(id, called.name)) reject(`${at}: duplicate value for 'tool_call_id' of '${id}'`);
    const parameters = parseObject(called.arguments, `${at}: the function's arguments`);
    content.push({ type: 'tool-call', id, name: called.name, parameters });
  }
  transcript.messages.push({ role: 'assistant', id: transcript.nextId, content });
}

function read(body: unknown): ScriptRequest {
  const request = parse(requestShape, body);
  for (const field of ['tool_choice', 'parallel_tool_calls'] as const) {
    if (!request.tools && request[field] !== undefined) reject(`'${field}' is only allowed when 'tools' are specified`);
  }
  const transcript = new Transcript();
  const system: string[] = [];
  for (const [index, message] of request.messages.entries()) {
    const at = `messages.${index}`;
    if (message.role === 'tool') {
      if (transcript.answer(message.tool_call_id, textOf(message.content))) continue;
      reject(`${at}: messages with role 'tool' must be a response to a preceding message with 'tool_calls'`);
    }
    requireAnswers(transcript);
    if (message.role === 'assistant') readAssistant(message, transcript, at);
    else if (!message.content.length) reject(`${at}: content must be a non-empty array`);
    else if (message.role !== 'user') system.push(textOf(message.content));
    else transcript.messages.push({ role: 'user', content: userContent(message.content.map(readPart)) });
  }
  requireAnswers(transcript);
  return {
    model: request.model,
    system: system.join('\n\n') || undefined,
    messages: transcript.messages,
    tools: (request.tools ?? []).map(({ function: { parameters, ...rest } }) => ({ ...rest, inputSchema: parameters })),
  };
}

const ERROR_CODES: Record<number, string> = {
  401: 'invalid_api_key',
  402: 'insufficient_quota',
  429: 'rate_limit_exceeded',
  503: 'server_is_overloaded',
  529: 'server_is_overloaded',
};

function errorBody({ status, message, type, code }: ScriptedError) {
  type ??= status >= 500 ? 'server_error' : 'invalid_request_error';
  return { error: { message, type, param: null, code: code ?? ERROR_CODES[status] ?? null } };
}

const FINISH_REASONS: Partial<Record<FinishReason, string>> = {
  end_turn: 'stop',
  tool_use: 'tool_calls',
  max_tokens: 'length',
  refusal: 'content_filter',
  context_window_exceeded: 'model_length',
  // On this wire `error` is a fault to retry. A reply that just ends badly has a reason that no client knows.
  error: 'unknown',
};

const frame = (data: object) => `data: ${JSON.stringify(data)}\n\n`;

function reply({ model }: ScriptRequest, body: unknown) {
  let calls = 0;
  const head = { id: 'chatcmpl-scripted', object: 'chat.completion.chunk', created: 0, model };
  const chunk = (delta: object, finish_reason: string | null = null) =>
    frame({ ...head, choices: [{ index: 0, delta, finish_reason }] });

  function encode(beat: Beat): string {
    switch (beat.type) {
      case 'thinking':
        return chunk({ reasoning_content: beat.delta });
      case 'text':
        return chunk({ content: beat.delta });
      case 'call': {
        const index = calls++;
        const opening = { index, id: beat.id, type: 'function', function: { name: beat.name, arguments: '' } };
        const rest = beat.fragments.map((fragment) => ({ index, function: { arguments: fragment } }));
        return [opening, ...rest].map((piece) => chunk({ tool_calls: [piece] })).join('');
      }
      case 'error':
        return frame(errorBody(beat.error));
      case 'finish': {
        const { in: input, out, cachedIn, cacheWriteIn, reasoningOut } = beat.usage;
        const usage = {
          prompt_tokens: input,
          completion_tokens: out,
          total_tokens: input + out,
          prompt_tokens_details: { cached_tokens: cachedIn, cache_write_tokens: cacheWriteIn },
          completion_tokens_details: { reasoning_tokens: reasoningOut },
        };
        const report = usageRequest.safeParse(body).success ? frame({ ...head, choices: [], usage }) : '';
        return `${chunk({}, FINISH_REASONS[beat.reason] ?? beat.reason)}${report}data: [DONE]\n\n`;
      }
    }
  }

  return { opening: () => chunk({ role: 'assistant', content: '' }), encode };
}

export const chatCompletions: WireApi = {
  name: 'chat',
  path: /^(\/v1)*\/chat\/completions$/,
  keyOf: bearerToken,
  wrongKey: (key) => ({ status: 401, message: `Incorrect API key provided: ${key}` }),
  overflow: (tokens, limit) => ({
    status: 400,
    code: 'context_length_exceeded',
    message: `This model's maximum context length is ${limit} tokens. However, your messages resulted in ${tokens} tokens.`,
  }),
  read,
  errorBody,
  reply,
};
