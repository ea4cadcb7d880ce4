import { z } from 'zod';
import type { AssistantPart, FilePart, FinishReason, TextPart } from '../../core/messages.js';
import type { Beat, ScriptRequest } from '../script.js';
import { chatCompletions, mediaPart } from './chat.js';
import { identifier, parse, parseObject, reject, sign, Transcript, userContent, type WireApi } from './wire.js';

const inputPart = z.discriminatedUnion('type', [
  z.object({ type: z.literal('input_text'), text: z.string().regex(/\S/) }),
  z.object({ type: z.literal('input_image'), image_url: z.string() }),
  z.object({
    type: z.literal('input_file'),
    filename: z.string().optional(),
    file_data: z.string().optional(),
    file_url: z.string().optional(),
  }),
]);
const item = z.union([
  z.object({ role: z.literal('user'), content: z.array(inputPart).min(1) }),
  z.object({
    role: z.literal('assistant'),
    content: z.array(z.object({ text: z.string().optional(), refusal: z.string().optional() })).min(1),
  }),
  z.object({
    type: z.literal('reasoning'),
    encrypted_content: z.string(),
    summary: z.array(z.object({ text: z.string() })),
  }),
  z.object({
    type: z.literal('function_call'),
    call_id: z.string().min(1).max(64),
    name: identifier(64),
    arguments: z.string(),
  }),
  z.object({
    type: z.literal('function_call_output'),
    call_id: z.string(),
    output: z.union([z.string(), z.array(inputPart)]),
  }),
]);
const requestShape = z.object({
  model: z.string().min(1),
  stream: z.literal(true, 'the model server only streams'),
  instructions: z.string().optional(),
  stop: z.never('Unknown parameter').optional(),
  tools: z
    .array(
      z.object({
        type: z.string(),
        name: identifier(64).optional(),
        description: z.string().default(''),
        parameters: z.record(z.string(), z.unknown()).default({}),
      }),
    )
    .default([]),
  input: z.array(item).min(1),
});

function readPart(part: z.output<typeof inputPart>): TextPart | FilePart {
  if (part.type === 'input_text') return { type: 'text', text: part.text };
  return part.type === 'input_image'
    ? mediaPart('image', part.image_url)
    : mediaPart('document', part.file_data ?? part.file_url ?? '', part.filename);
}

function read(body: unknown): ScriptRequest {
  const { model, instructions, tools, input } = parse(requestShape, body);
  const transcript = new Transcript();
  const requireAnswers = () =>
    transcript.unanswered && reject(`No tool output found for function call ${transcript.unanswered}.`);
  const say = (part: AssistantPart) => {
    if (transcript.messages.at(-1)?.role !== 'assistant') requireAnswers();
    transcript.say(part);
  };
  for (const [index, given] of input.entries()) {
    if ('role' in given) {
      if (given.role === 'assistant')
        say({ type: 'text', text: given.content.map(({ text, refusal }) => text ?? refusal).join('') });
      else if (!requireAnswers())
        transcript.messages.push({ role: 'user', content: userContent(given.content.map(readPart)) });
    } else if (given.type === 'reasoning') {
      const text = given.summary.map((summary) => summary.text).join('');
      const next = input[index + 1];
      if (given.encrypted_content !== sign(model, text)) reject('The encrypted content could not be verified.');
      if (!next || ('role' in next && next.role === 'user'))
        reject("An item of type 'reasoning' was provided without its required following item.");
      say({ type: 'thinking', text });
    } else if (given.type === 'function_call') {
      say({
        type: 'tool-call',
        id: given.call_id,
        name: given.name,
        parameters: parseObject(given.arguments, 'arguments'),
      });
      if (!transcript.call(given.call_id, given.name)) reject(`Duplicate item found with id ${given.call_id}.`);
    } else if (
      !transcript.answer(
        given.call_id,
        typeof given.output === 'string' ? given.output : userContent(given.output.map(readPart)),
      )
    ) {
      reject(`No tool call found for function call output with call_id ${given.call_id}.`);
    }
  }
  requireAnswers();
  const functions = tools.flatMap(({ name, description, parameters }) =>
    name ? { name, description, inputSchema: parameters } : [],
  );
  return { model, system: instructions, messages: transcript.messages, tools: functions };
}

const INCOMPLETE: Partial<Record<FinishReason, string>> = {
  max_tokens: 'max_output_tokens',
  context_window_exceeded: 'max_output_tokens',
  refusal: 'content_filter',
  error: 'steered',
};

const frame = (type: string, fields: object) => `event: ${type}\ndata: ${JSON.stringify({ type, ...fields })}\n\n`;

function reply({ model }: ScriptRequest) {
  let output_index = -1;
  let open: { type: 'text' | 'thinking'; text: string } | undefined;
  const itemOf = ({ type, text }: NonNullable<typeof open>) =>
    type === 'text'
      ? {
          type: 'message',
          id: `msg_${output_index}`,
          role: 'assistant',
          content: [{ type: 'output_text', text, annotations: [] }],
        }
      : {
          type: 'reasoning',
          id: `rs_${output_index}`,
          summary: [{ type: 'summary_text', text }],
          encrypted_content: sign(model, text),
        };
  const close = () => {
    const closing = open ? frame('response.output_item.done', { output_index, item: itemOf(open) }) : '';
    open = undefined;
    return closing;
  };

  function encode(beat: Beat): string {
    if (beat.type === 'error') return frame('error', chatCompletions.errorBody(beat.error) as object);
    if (beat.type === 'finish') {
      const { in: input_tokens, out: output_tokens, cachedIn, cacheWriteIn, reasoningOut } = beat.usage;
      const details = {
        input_tokens_details: { cached_tokens: cachedIn, cache_write_tokens: cacheWriteIn },
        output_tokens_details: { reasoning_tokens: reasoningOut },
      };
      const reason = INCOMPLETE[beat.reason];
      const response = {
        output: [],
        usage: { input_tokens, output_tokens, ...details },
        incomplete_details: reason && { reason },
      };
      return close() + frame(reason ? 'response.incomplete' : 'response.completed', { response });
    }
    if (beat.type === 'call') {
      const call = { type: 'function_call', id: `fc_${beat.id}`, call_id: beat.id, name: beat.name };
      return [
        close(),
        frame('response.output_item.added', { output_index: ++output_index, item: { ...call, arguments: '' } }),
        ...beat.fragments.map((delta) => frame('response.function_call_arguments.delta', { output_index, delta })),
        frame('response.output_item.done', { output_index, item: { ...call, arguments: beat.fragments.join('') } }),
      ].join('');
    }
    let opening = '';
    if (open?.type !== beat.type) {
      opening = close();
      open = { type: beat.type, text: '' };
      opening += frame('response.output_item.added', { output_index: ++output_index, item: itemOf(open) });
    }
    open.text += beat.delta;
    return (
      opening +
      frame(`response.${beat.type === 'text' ? 'output_text' : 'reasoning_summary_text'}.delta`, {
        output_index,
        delta: beat.delta,
      })
    );
  }

  return { opening: () => frame('response.created', { response: { id: 'resp_scripted', model, output: [] } }), encode };
}

export const responses: WireApi = { ...chatCompletions, name: 'responses', path: /\/responses$/, read, reply };
