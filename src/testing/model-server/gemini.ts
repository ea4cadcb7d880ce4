import { z } from 'zod';
import { textOf, type FilePart, type FinishReason, type TextPart } from '../../core/messages.js';
import type { Beat, ScriptedError, ScriptRequest } from '../script.js';
import {
  bearerToken,
  filePart,
  identifier,
  parse,
  reject,
  sign,
  Transcript,
  userContent,
  type WireApi,
} from './wire.js';

const object = z.record(z.string(), z.unknown());
const part = z.strictObject({
  text: z.string().optional(),
  thought: z.boolean().optional(),
  thoughtSignature: z.string().optional(),
  functionCall: z.object({ id: z.string().optional(), name: identifier(128), args: object }).optional(),
  functionResponse: z
    .object({ name: z.string(), response: z.object({ output: z.string().optional(), error: z.string().optional() }) })
    .optional(),
  inlineData: z.object({ mimeType: z.string(), data: z.string() }).optional(),
  fileData: z.object({ mimeType: z.string(), fileUri: z.string() }).optional(),
});
const declaration = z.object({
  name: identifier(128),
  description: z.string().default(''),
  parametersJsonSchema: object.default({}),
});
const requestShape = z.object({
  systemInstruction: z.object({ parts: z.array(z.object({ text: z.string().min(1) })) }).optional(),
  tools: z.array(z.object({ functionDeclarations: z.array(declaration).default([]) })).default([]),
  contents: z.array(z.object({ role: z.enum(['user', 'model']), parts: z.array(part).min(1) })).min(1),
});

type Part = z.output<typeof part>;

const PATH = /\/models\/([^/:]+):streamGenerateContent$/;
const SKIP_SIGNATURE = 'skip_thought_signature_validator';
const UNPAIRED =
  'Please ensure that the number of function response parts is equal to the number of function call parts.';

function readInput({ text, inlineData, fileData }: Part): (TextPart | FilePart)[] {
  const mimeType = (inlineData ?? fileData)?.mimeType;
  const source = inlineData
    ? { type: 'base64' as const, data: inlineData.data }
    : fileData && { type: 'url' as const, url: fileData.fileUri };
  if (source) return [filePart(mimeType!.startsWith('image/') ? 'image' : 'document', source, mimeType)];
  if (text === '') reject('Unable to submit request because it must have a text parameter.');
  return text ? [{ type: 'text', text }] : [];
}

function readReply(parts: Part[], model: string, transcript: Transcript): { id: string; name: string }[] {
  const calls: { id: string; name: string }[] = [];
  for (const { text, thought, thoughtSignature, functionCall } of parts) {
    if (thoughtSignature && ![SKIP_SIGNATURE, sign(model, '')].includes(thoughtSignature))
      reject('Corrupted thought signature.');
    if (text) transcript.say({ type: thought ? 'thinking' : 'text', text });
    if (!functionCall) continue;
    if (!calls.length && !thoughtSignature && !/gemini-[12]\b/.test(model))
      reject('Function call is missing a thought_signature.');
    const { name, args: parameters, id = `call_${transcript.nextId}_${calls.length}` } = functionCall;
    transcript.say({ type: 'tool-call', id, name, parameters });
    transcript.call(id, name);
    calls.push({ id, name });
  }
  return calls;
}

function read(body: unknown, path: string): ScriptRequest {
  const { systemInstruction, tools, contents } = parse(requestShape, body);
  const model = PATH.exec(path)![1]!;
  const transcript = new Transcript();
  let calls: ReturnType<typeof readReply> = [];
  for (const [index, { role, parts }] of contents.entries()) {
    if (role === contents[index - 1]?.role)
      reject('Please ensure that multiturn requests alternate between user and model.');
    if (role === 'model') {
      calls = readReply(parts, model, transcript);
      continue;
    }
    const responses = parts.flatMap(({ functionResponse }) => functionResponse ?? []);
    if (responses.map(({ name }) => name).join() !== calls.map(({ name }) => name).join()) reject(UNPAIRED);
    for (const [at, { response }] of responses.entries())
      transcript.answer(calls[at]!.id, response.error ?? response.output ?? '', 'error' in response);
    const input = parts.flatMap(readInput);
    if (input.length) transcript.messages.push({ role: 'user', content: userContent(input) });
  }
  if (transcript.unanswered) reject(UNPAIRED);
  return {
    model,
    system: systemInstruction && textOf(systemInstruction.parts.map(({ text }) => ({ type: 'text' as const, text }))),
    messages: transcript.messages,
    tools: tools
      .flatMap((tool) => tool.functionDeclarations)
      .map(({ parametersJsonSchema, ...rest }) => ({ ...rest, inputSchema: parametersJsonSchema })),
  };
}

function errorBody({ status, message, code = '', retryAfterMs }: ScriptedError) {
  const details = [
    retryAfterMs !== undefined && {
      '@type': 'type.googleapis.com/google.rpc.RetryInfo',
      retryDelay: `${retryAfterMs / 1000}s`,
    },
    /quota|limit_reached/.test(code) && {
      '@type': 'type.googleapis.com/google.rpc.QuotaFailure',
      violations: [{ quotaId: 'GenerateRequestsPerDay' }],
    },
  ];
  return { error: { code: status, message, details: details.filter(Boolean) } };
}

const FINISH_REASONS: Partial<Record<FinishReason, string>> = {
  max_tokens: 'MAX_TOKENS',
  context_window_exceeded: 'MAX_TOKENS',
  refusal: 'SAFETY',
  error: 'MISSING_THOUGHT_SIGNATURE',
};

const frame = (data: object) => `data: ${JSON.stringify(data)}\n\n`;
const chunk = (given: Part) => frame({ candidates: [{ content: { role: 'model', parts: [given] } }] });

function reply({ model }: ScriptRequest) {
  let calls = 0;
  function encode(beat: Beat): string {
    if (beat.type === 'error') return frame(errorBody(beat.error));
    if (beat.type === 'finish') {
      const { in: promptTokenCount, out, cachedIn, reasoningOut } = beat.usage;
      const usageMetadata = {
        promptTokenCount,
        candidatesTokenCount: out - (reasoningOut ?? 0),
        thoughtsTokenCount: reasoningOut,
        cachedContentTokenCount: cachedIn,
      };
      return frame({ candidates: [{ finishReason: FINISH_REASONS[beat.reason] ?? 'STOP' }], usageMetadata });
    }
    if (beat.type !== 'call') return chunk({ text: beat.delta, thought: beat.type === 'thinking' || undefined });
    const args = JSON.parse(beat.fragments.join('')) as Record<string, unknown>;
    // Only the first call of a reply is signed.
    return chunk({ functionCall: { name: beat.name, args }, thoughtSignature: calls++ ? undefined : sign(model, '') });
  }
  return { opening: () => '', encode };
}

export const gemini: WireApi = {
  name: 'gemini',
  path: PATH,
  keyOf: (headers) => (headers['x-goog-api-key'] as string | undefined) ?? bearerToken(headers),
  wrongKey: (key) => ({ status: 400, message: `API key not valid: ${key}` }),
  overflow: (tokens, limit) => ({
    status: 400,
    message: `The input token count (${tokens}) exceeds the maximum number of tokens allowed (${limit}).`,
  }),
  read,
  errorBody,
  reply,
};
