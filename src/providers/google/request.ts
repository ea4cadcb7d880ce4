import { isRecord } from '../../core/json.js';
import type { AssistantPart } from '../../core/messages.js';
import type { ModelRequest, ProviderTool } from '../../core/provider.js';
import { hasText, type InputPart } from '../content.js';
import { encodeConversation } from '../conversation.js';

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

const isBeforeThree = (model: string) => /gemini-[12]\b/.test(model);

function inputPart(part: InputPart): Part {
  if (part.type === 'text') return { text: part.text };
  const { source, mimeType } = part;
  return source.type === 'url'
    ? { fileData: { mimeType, fileUri: source.url } }
    : { inlineData: { mimeType, data: source.data } };
}

function encodeContents(request: ModelRequest): Content[] {
  // A response names its function, and has an id only if Gemini gave the call one: Vertex rejects any other.
  const calls = new Map<string, { name: string; id?: unknown }>();
  const replyPart = (part: AssistantPart): Part => {
    const kept = isRecord(part.continuity) ? part.continuity : {};
    if (part.type === 'text') return { text: part.text, ...kept };
    if (part.type === 'thinking') return { text: part.text ?? '', thought: true, ...kept };
    if (part.type !== 'tool-call') return kept;
    const { id, ...rest } = kept;
    calls.set(part.id, { id, name: part.name });
    return { functionCall: { id, name: part.name, args: part.parameters }, ...rest };
  };
  const contents = encodeConversation<Content>(request, {
    provider: NAME,
    callId: /./,
    user: (parts) => ({ role: 'user', parts: parts.map(inputPart) }),
    assistant(given) {
      const parts = given.map(replyPart);
      const firstCall = parts.find((part) => part.functionCall);
      if (firstCall && !isBeforeThree(request.model)) firstCall.thoughtSignature ??= FOREIGN_SIGNATURE;
      return parts.length ? { role: 'model', parts } : undefined;
    },
    results(results) {
      const responses = results.map(({ id, parts, isError }) => {
        const text = parts.map((part) => (part.type === 'text' ? part.text : `[${part.name} follows.]`)).join('\n\n');
        return { functionResponse: { ...calls.get(id), response: isError ? { error: text } : { output: text } } };
      });
      const media = results.flatMap(({ parts }) => parts.filter(({ type }) => type !== 'text'));
      return [{ role: 'user', parts: [...responses, ...media.map(inputPart)] }];
    },
  });
  const merged: Content[] = [];
  for (const content of contents) {
    if (merged.at(-1)?.role === content.role) merged.at(-1)!.parts.push(...content.parts);
    else merged.push(content);
  }
  return merged;
}

function thinkingOf({ reasoning, model }: ModelRequest): Part | undefined {
  if (reasoning === undefined) return undefined;
  // Pro cannot stop thinking, so it gets the least that it takes.
  const isPro = model.includes('pro');
  if (isBeforeThree(model))
    return reasoning ? { includeThoughts: true, thinkingBudget: -1 } : { thinkingBudget: isPro ? 128 : 0 };
  return reasoning ? { includeThoughts: true, thinkingLevel: 'HIGH' } : { thinkingLevel: isPro ? 'LOW' : 'MINIMAL' };
}

const serverTool = ({ name, config = {} }: ProviderTool): Part => ({ [TOOL_NAMES.get(name) ?? name]: config });

export function requestBody(request: ModelRequest, isVertex: boolean): Part {
  const { model, system = '', toolChoice, outputSchema, providerOptions = {} } = request;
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
  // Earlier models reject a schema together with tools. The prompt asks for it as well.
  const schema = tools.length && isBeforeThree(model) ? undefined : outputSchema;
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
