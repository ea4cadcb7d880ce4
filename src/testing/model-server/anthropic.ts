import { z } from 'zod';
import { type AssistantPart, type FilePart, type TextPart, textOf } from '../../core/messages.js';
import type { TokenCounts } from '../../core/usage.js';
import type { Beat, ScriptedError, ScriptRequest } from '../script.js';
import {
  bearerToken,
  blocks,
  filePart,
  identifier,
  parse,
  reject,
  sign,
  Transcript,
  userContent,
  type WireApi,
} from './wire.js';

const json = z.record(z.string(), z.unknown());
const text = z.object({
  type: z.literal('text'),
  text: z
    .string()
    .min(1, 'text content blocks must be non-empty')
    .regex(/\S/, 'text content blocks must contain non-whitespace text'),
});
const file = z.object({
  type: z.enum(['image', 'document']),
  title: z.string().nullish(),
  source: z.discriminatedUnion('type', [
    z.object({ type: z.literal('url'), url: z.string() }),
    z.object({ type: z.literal('text'), media_type: z.literal('text/plain'), data: z.string() }),
    z.object({
      type: z.literal('base64'),
      media_type: z.enum(['image/jpeg', 'image/png', 'image/gif', 'image/webp', 'application/pdf']),
      data: z.string(),
    }),
  ]),
});
const toolResult = z.object({
  type: z.literal('tool_result'),
  tool_use_id: z.string(),
  content: blocks(z.discriminatedUnion('type', [text, file])).default([]),
  is_error: z.boolean().optional(),
});
const userBlock = z.discriminatedUnion('type', [text, file, toolResult]);
const assistantBlock = z.discriminatedUnion('type', [
  text,
  z.object({ type: z.literal('thinking'), thinking: z.string(), signature: z.string('Field required') }),
  z.object({ type: z.literal('tool_use'), id: identifier(256), name: z.string().min(1).max(200), input: json }),
  z.object({
    type: z.enum([
      'redacted_thinking',
      'compaction',
      'server_tool_use',
      'web_search_tool_result',
      'web_fetch_tool_result',
      'code_execution_tool_result',
      'bash_code_execution_tool_result',
      'text_editor_code_execution_tool_result',
    ]),
  }),
]);
const toolSchema = z
  .looseObject({ type: z.literal('object') })
  .refine(
    (schema) => !(schema.oneOf ?? schema.allOf ?? schema.anyOf),
    'input_schema does not support oneOf, allOf, or anyOf at the top level',
  );
const requestShape = z.object({
  model: z.string().min(1),
  max_tokens: z.int().positive(),
  stream: z.literal(true, 'the model server only streams'),
  system: blocks(text).optional(),
  tools: z
    .array(
      z.object({
        name: identifier(128),
        description: z.string().default(''),
        input_schema: toolSchema.optional(),
      }),
    )
    .refine((tools) => new Set(tools.map((tool) => tool.name)).size === tools.length, 'Tool names must be unique')
    .default([]),
  messages: z
    .array(
      z.discriminatedUnion('role', [
        z.object({ role: z.literal('user'), content: blocks(userBlock) }),
        z.object({ role: z.literal('assistant'), content: blocks(assistantBlock) }),
      ]),
    )
    .min(1, 'at least one message is required'),
});

function readPart(block: z.output<typeof text | typeof file>): TextPart | FilePart {
  if (block.type === 'text') return block;
  const { type, source } = block;
  const name = block.title ?? undefined;
  if (source.type === 'url') return filePart(type, source, undefined, name);
  if (source.type === 'text') return filePart('text', { type: 'text', content: source.data }, source.media_type, name);
  return filePart(type, { type: 'base64', data: source.data }, source.media_type, name);
}

function requireAnswers({ unanswered }: Transcript, at: string): void {
  if (!unanswered) return;
  reject(`${at}: \`tool_use\` ids were found without \`tool_result\` blocks immediately after: ${unanswered}`);
}

function readUser(content: z.output<typeof userBlock>[], transcript: Transcript, at: string): void {
  const parts: (TextPart | FilePart)[] = [];
  for (const block of content) {
    if (block.type !== 'tool_result') {
      requireAnswers(transcript, at);
      parts.push(readPart(block));
    } else if (block.is_error && !block.content.length) {
      reject(`${at}: content cannot be empty if \`is_error\` is true`);
    } else if (!transcript.answer(block.tool_use_id, userContent(block.content.map(readPart)), block.is_error)) {
      reject(`${at}: unexpected \`tool_use_id\` found in \`tool_result\` blocks: ${block.tool_use_id}`);
    }
  }
  if (parts.length) transcript.messages.push({ role: 'user', content: userContent(parts) });
}

function readAssistant(content: z.output<typeof assistantBlock>[], transcript: Transcript, at: string, model: string) {
  requireAnswers(transcript, at);
  const parts = content.map((block): AssistantPart => {
    if (block.type === 'text') return block;
    if (block.type === 'thinking') {
      if (block.signature !== sign(model, block.thinking)) reject(`${at}: Invalid \`signature\` in \`thinking\` block`);
      return { type: 'thinking', text: block.thinking };
    }
    if (block.type !== 'tool_use') return { type: 'opaque' };
    if (!transcript.call(block.id, block.name)) reject(`${at}: \`tool_use\` ids must be unique`);
    return { type: 'tool-call', id: block.id, name: block.name, parameters: block.input };
  });
  transcript.messages.push({ role: 'assistant', id: transcript.nextId, content: parts });
}

function read(body: unknown): ScriptRequest {
  const { model, system, tools, messages } = parse(requestShape, body);
  const transcript = new Transcript();
  for (const [index, message] of messages.entries()) {
    const at = `messages.${index}`;
    if (!message.content.length) reject(`${at}: all messages must have non-empty content`);
    if (message.role === 'user') readUser(message.content, transcript, at);
    else readAssistant(message.content, transcript, at, model);
  }
  requireAnswers(transcript, `messages.${messages.length - 1}`);
  const last = messages.at(-1)!;
  const lastBlock = last.role === 'assistant' ? last.content.at(-1) : undefined;
  if (lastBlock?.type === 'thinking') reject('messages: the final block in an assistant message cannot be `thinking`');
  if (lastBlock?.type === 'text' && /\s$/.test(lastBlock.text)) {
    reject('messages: final assistant content cannot end with trailing whitespace');
  }
  return {
    model,
    system: system && textOf(system),
    messages: transcript.messages,
    tools: tools.flatMap(({ input_schema, ...tool }) => (input_schema ? { ...tool, inputSchema: input_schema } : [])),
  };
}

const ERROR_TYPES: Record<number, string> = {
  401: 'authentication_error',
  402: 'billing_error',
  403: 'permission_error',
  404: 'not_found_error',
  413: 'request_too_large',
  429: 'rate_limit_error',
  503: 'overloaded_error',
  529: 'overloaded_error',
};

function errorBody({ status, message, type, code }: ScriptedError) {
  type ??= ERROR_TYPES[status] ?? (status >= 500 ? 'api_error' : 'invalid_request_error');
  return { type: 'error', error: { type, message, ...(code && { details: { error_code: code } }) } };
}

const event = (type: string, fields: object = {}) => `event: ${type}\ndata: ${JSON.stringify({ type, ...fields })}\n\n`;

function reportOf({ in: input, out, cachedIn, cacheWriteIn, reasoningOut }: TokenCounts) {
  return {
    input_tokens: input - (cachedIn ?? 0) - (cacheWriteIn ?? 0),
    cache_read_input_tokens: cachedIn,
    cache_creation_input_tokens: cacheWriteIn,
    output_tokens: out,
    output_tokens_details: reasoningOut === undefined ? undefined : { thinking_tokens: reasoningOut },
  };
}

function reply({ model }: ScriptRequest) {
  let index = -1;
  let open: string | undefined;
  let thinking = '';
  const delta = (fields: object) => event('content_block_delta', { index, delta: fields });
  const stop = () => {
    const signature = open === 'thinking' ? delta({ type: 'signature_delta', signature: sign(model, thinking) }) : '';
    return open ? signature + event('content_block_stop', { index }) : '';
  };
  const start = (type: string, fields: object) => {
    if (open === type && type !== 'tool_use') return '';
    const stopped = stop();
    open = type;
    return stopped + event('content_block_start', { index: ++index, content_block: { type, ...fields } });
  };

  function encode(beat: Beat): string {
    switch (beat.type) {
      case 'thinking':
        thinking += beat.delta;
        return (
          start('thinking', { thinking: '', signature: '' }) + delta({ type: 'thinking_delta', thinking: beat.delta })
        );
      case 'text':
        return start('text', { text: '' }) + delta({ type: 'text_delta', text: beat.delta });
      case 'call':
        return (
          start('tool_use', { id: beat.id, name: beat.name, input: {} }) +
          beat.fragments.map((partial_json) => delta({ type: 'input_json_delta', partial_json })).join('')
        );
      case 'error':
        return event('error', errorBody(beat.error));
      case 'finish': {
        const usage = reportOf(beat.usage);
        const stop_reason = beat.reason === 'context_window_exceeded' ? 'model_context_window_exceeded' : beat.reason;
        return stop() + event('message_delta', { delta: { stop_reason }, usage }) + event('message_stop');
      }
    }
  }

  function opening(counts: TokenCounts): string {
    const usage = reportOf({ ...counts, out: 0, reasoningOut: undefined });
    const message = { id: 'msg_scripted', type: 'message', role: 'assistant', model, content: [], usage };
    return event('message_start', { message }) + event('ping');
  }

  return { opening, encode };
}

export const anthropicMessages: WireApi = {
  name: 'anthropic',
  path: /^(\/v1)*\/messages$/,
  keyOf: (headers) => headers['x-api-key']?.toString() ?? bearerToken(headers),
  wrongKey: (key) => ({ status: 401, message: `invalid API key: ${key}` }),
  overflow: (tokens, limit) => ({ status: 400, message: `prompt is too long: ${tokens} tokens > ${limit} maximum` }),
  read,
  errorBody,
  reply,
};
