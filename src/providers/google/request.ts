import { isRecord } from '../../core/json.js';
import type { AssistantPart } from '../../core/messages.js';
import type { ProviderTool } from '../../core/provider.js';
import { Memo } from '../../platform/memo.js';
import { hasText, type InputPart } from '../content.js';
import { encodeConversation, type Result } from '../conversation.js';
import type { FittedRequest } from '../fit.js';
import { mapSchema } from '../schemas/walk.js';

export const NAME = 'google';

type Part = Record<string, unknown>;

interface Content {
  role: 'user' | 'model';
  parts: Part[];
}

/** What Gemini takes in place of a signature, for a call that another model made. */
export const FOREIGN_SIGNATURE = 'skip_thought_signature_validator';

const TOOL_NAMES = new Map([
  ['web_search', 'googleSearch'],
  ['code_execution', 'codeExecution'],
  ['web_fetch', 'urlContext'],
]);

const MODES = { auto: 'AUTO', none: 'NONE', required: 'ANY' };

const AUTOMATIC_BUDGET = -1;
const LEAST_BUDGET = 128;

function inputPart(part: InputPart): Part {
  if (part.type === 'text') return { text: part.text };
  const { source, mimeType } = part;
  return source.type === 'url'
    ? { fileData: { mimeType, fileUri: source.url } }
    : { inlineData: { mimeType, data: source.data } };
}

const continuityOf = (part: AssistantPart): Part => (isRecord(part.continuity) ? part.continuity : {});

function replyPart(part: AssistantPart): Part {
  const kept = continuityOf(part);
  if (part.type === 'text') return { text: part.text, ...kept };
  if (part.type === 'thinking') return { text: part.text ?? '', thought: true, ...kept };
  if (part.type !== 'tool-call') return kept;
  const { id, ...rest } = kept;
  return { functionCall: { id, name: part.name, args: part.parameters }, ...rest };
}

function responsePart({ call, parts, isError }: Result): Part {
  const text = parts.map((part) => (part.type === 'text' ? part.text : `[${part.name} follows.]`)).join('\n\n');
  // A response names its function, and has an id only if Gemini gave the call one: Vertex rejects any other.
  const named = call && { id: continuityOf(call).id, name: call.name };
  return { functionResponse: { ...named, response: isError ? { error: text } : { output: text } } };
}

const joined = new Memo<Content>();

function join(first: Content, second: Content): Content {
  return joined.get(second, [first], () => Object.freeze({ ...first, parts: [...first.parts, ...second.parts] }));
}

function encodeContents(request: FittedRequest): Content[] {
  const { needsCallSignatures } = request.accepts;
  const contents = encodeConversation<Content>(request, {
    provider: NAME,
    variant: String(needsCallSignatures),
    user: (parts) => ({ role: 'user', parts: parts.map(inputPart) }),
    assistant(given) {
      const parts = given.map(replyPart);
      const firstCall = parts.find((part) => part.functionCall);
      if (firstCall && needsCallSignatures) firstCall.thoughtSignature ??= FOREIGN_SIGNATURE;
      return parts.length ? [{ role: 'model', parts }] : [];
    },
    results(results) {
      const media = results.flatMap(({ parts }) => parts.filter(({ type }) => type !== 'text'));
      return [{ role: 'user', parts: [...results.map(responsePart), ...media.map(inputPart)] }];
    },
  });
  const merged: Content[] = [];
  for (const content of contents) {
    merged.push(merged.at(-1)?.role === content.role ? join(merged.pop()!, content) : content);
  }
  return merged;
}

function thinkingOf({ reasoning, effort, accepts }: FittedRequest): Part | undefined {
  if (!effort) return undefined;
  if (accepts.reasoningForm !== 'budget') {
    return reasoning ? { includeThoughts: true, thinkingLevel: 'HIGH' } : { thinkingLevel: effort.toUpperCase() };
  }
  if (reasoning) return { includeThoughts: true, thinkingBudget: AUTOMATIC_BUDGET };
  return { thinkingBudget: effort === 'none' ? 0 : LEAST_BUDGET };
}

/** An output schema may hold `enum`, but not `const`. */
function constAsEnum(schema: Part): void {
  if (!('const' in schema)) return;
  schema.enum = [schema.const];
  delete schema.const;
}

const serverTool = ({ name, config = {} }: ProviderTool): Part => ({ [TOOL_NAMES.get(name) ?? name]: config });

export function requestBody(request: FittedRequest, isVertex: boolean): Part {
  const { system = '', toolChoice, outputSchema, providerOptions = {} } = request;
  const functionDeclarations = request.tools.map(({ name, description, inputSchema }) => ({
    name,
    description,
    parametersJsonSchema: inputSchema,
  }));
  const hasFunctions = functionDeclarations.length > 0;
  const tools = [...(hasFunctions ? [{ functionDeclarations }] : []), ...(request.providerTools ?? []).map(serverTool)];
  const choice =
    typeof toolChoice === 'object'
      ? { mode: 'ANY', allowedFunctionNames: [toolChoice.name] }
      : toolChoice && { mode: MODES[toolChoice] };
  const toolConfig = {
    ...(choice && { functionCallingConfig: choice }),
    // The Developer API rejects its own tools beside functions without this, and Vertex does not know the field.
    ...(tools.length > 1 && !isVertex && { includeServerSideToolInvocations: true }),
  };
  const schema = outputSchema && mapSchema(outputSchema, constAsEnum);
  return {
    systemInstruction: hasText(system) ? { parts: [{ text: system }] } : undefined,
    tools: tools.length ? tools : undefined,
    toolConfig: hasFunctions && Object.keys(toolConfig).length ? toolConfig : undefined,
    contents: encodeContents(request),
    ...providerOptions,
    generationConfig: {
      maxOutputTokens: request.maxOutputTokens,
      temperature: request.temperature,
      topP: request.topP,
      stopSequences: request.stop === undefined ? undefined : [request.stop].flat(),
      thinkingConfig: thinkingOf(request),
      ...(schema && { responseMimeType: 'application/json', responseJsonSchema: schema }),
      ...(isRecord(providerOptions.generationConfig) && providerOptions.generationConfig),
    },
  };
}
