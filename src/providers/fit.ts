import { ProviderError } from '../core/errors.js';
import { isRecord } from '../core/json.js';
import type { ModelRequest, ToolSpec } from '../core/provider.js';
import { Memo } from '../platform/memo.js';
import type { Capabilities, Effort } from './capabilities.js';
import { countOptionalProperties, withoutRefusedRules } from './schemas/output.js';
import { adaptToolSchema } from './schemas/tool.js';

/** A request with only what its model and host accept. */
export interface FittedRequest extends ModelRequest {
  accepts: Capabilities;
  /** What to send for `reasoning`, if anything. */
  effort?: Effort;
}

/** Changes `request` where it must, and reports each change that the caller could care about. */
type Step = (request: FittedRequest, notice: (message: string) => void) => void;

const hasTools = ({ tools, providerTools = [] }: ModelRequest) => tools.length + providerTools.length > 0;

/** The effort that the caller set in the API's own fields, which are applied last. */
function effortInProviderOptions({ providerOptions = {} }: ModelRequest): unknown {
  const { reasoning_effort: effort, reasoning, thinking } = providerOptions;
  if (isRecord(thinking)) return thinking.type === 'disabled' ? 'none' : thinking.type;
  return effort ?? (isRecord(reasoning) ? reasoning.effort : undefined);
}

function willReason(request: FittedRequest): boolean {
  const effort = effortInProviderOptions(request) ?? request.effort;
  return effort === undefined ? request.accepts.reasonsUnasked : effort !== 'none';
}

const fitOutputLimit: Step = (request, notice) => {
  const { model, maxOutputTokens: asked } = request;
  const most = request.accepts.maxOutputTokens;
  if (asked === undefined || (most && asked <= most)) return;
  request.maxOutputTokens = most || undefined;
  if (most) notice(`${model} writes at most ${most} tokens, so maxOutputTokens is lowered to that.`);
  else notice(`${model} takes no maxOutputTokens here, so it is left out.`);
};

const fitReasoning: Step = (request, notice) => {
  const { model, reasoning: wanted, accepts, maxOutputTokens = Infinity } = request;
  const efforts = accepts.reasoning;
  if (wanted === undefined) return;
  if (!efforts) {
    if (wanted) notice(`${model} does not reason, so reasoning: true is left out.`);
  } else if (wanted && maxOutputTokens <= accepts.minReasoningTokens) {
    notice(
      `${model} needs a maxOutputTokens above ${accepts.minReasoningTokens} to reason, so reasoning: true is left out.`,
    );
  } else if (wanted) {
    request.effort = efforts.on;
  } else {
    request.effort = efforts.off;
    if (!efforts.off)
      notice(`No setting is known that stops ${model} from reasoning, so reasoning: false is left out.`);
    else if (efforts.off !== 'none') notice(`${model} cannot stop reasoning, so reasoning: false asks for the least.`);
  }
};

const fitReasoningToTools: Step = (request, notice) => {
  const { model, accepts } = request;
  if (accepts.reasonsBesideTools || !request.tools.length || !accepts.reasoning) return;
  // A caller who sets the effort in the API's own field has a gateway that takes it.
  if (effortInProviderOptions(request) !== undefined) return;
  if (accepts.reasoning.off !== 'none') {
    const problem = `${model} cannot stop reasoning, and Chat Completions refuses its reasoning beside tools.`;
    throw new ProviderError('invalid_request', `${problem} Use openai() in place of openaiCompatible().`);
  }
  if (!willReason(request)) return;
  request.effort = 'none';
  notice(`${model} cannot reason beside tools on Chat Completions, so reasoning is off. With openai() it can.`);
};

const fitSampling: Step = (request, notice) => {
  const { model, accepts } = request;
  if (accepts.sampling === 'never' || (accepts.sampling === 'withoutReasoning' && willReason(request))) {
    const when = accepts.sampling === 'never' ? '' : ' while it reasons';
    for (const option of ['temperature', 'topP'] as const) {
      if (request[option] !== undefined) notice(`${model} takes no ${option}${when}, so it is left out.`);
      request[option] = undefined;
    }
  }
  if (request.temperature === undefined) return;
  if (request.temperature > accepts.maxTemperature) {
    request.temperature = accepts.maxTemperature;
    notice(`${model} takes a temperature of at most ${accepts.maxTemperature}, so it is lowered to that.`);
  }
  if (request.topP !== undefined && !accepts.temperatureWithTopP) {
    request.topP = undefined;
    notice(`${model} takes temperature or topP but not both, so topP is left out.`);
  }
};

function offerOnly(request: FittedRequest, name: string): void {
  const isNamed = (tool: { name: string }) => tool.name === name;
  const named = { tools: request.tools.filter(isNamed), providerTools: request.providerTools?.filter(isNamed) };
  if (!hasTools({ ...request, ...named })) {
    throw new ProviderError('invalid_request', `toolChoice names ${JSON.stringify(name)}, which is not a tool.`);
  }
  Object.assign(request, named);
}

const fitToolChoice: Step = (request, notice) => {
  const { model, accepts, toolChoice } = request;
  if (!toolChoice || toolChoice === 'auto' || !hasTools(request)) return;
  if (toolChoice === 'none') {
    // Offering no tools has the same effect.
    if (!accepts.noneToolChoice) Object.assign(request, { tools: [], providerTools: [] });
    return;
  }
  const name = toolChoice === 'required' ? undefined : toolChoice.name;
  const canForce = accepts.forcedTools === 'withoutReasoning' ? !willReason(request) : accepts.forcedTools === 'always';
  if (canForce && (name === undefined || accepts.namedToolChoice)) return;
  if (name !== undefined) offerOnly(request, name);
  request.toolChoice = canForce ? 'required' : 'auto';
  if (canForce) return;
  const when = accepts.forcedTools === 'never' ? 'here' : 'while it reasons';
  const offer = name === undefined ? '' : `, with only ${JSON.stringify(name)} on offer`;
  notice(`${model} cannot be forced to call a tool ${when}, so toolChoice is "auto"${offer}.`);
};

/** By adapted schema, so that a tool is the same object at every step, and is encoded once. */
const fittedTools = new Memo<ToolSpec>();

const fitToolSchemas: Step = (request, notice) => {
  request.tools = request.tools.map((tool) => {
    const { schema, changes } = adaptToolSchema(tool.inputSchema, request.accepts);
    if (changes.length) {
      notice(
        `The schema of the tool ${JSON.stringify(tool.name)} is adapted for ${request.model}: ${changes.join('; ')}.`,
      );
    }
    return fittedTools.get(schema, [tool.name, tool.description], () =>
      Object.freeze({ ...tool, inputSchema: schema }),
    );
  });
};

/** The user's message asks for the JSON too, and the answer is checked here, so the schema is safe to weaken. */
const fitOutputSchema: Step = (request, notice) => {
  const { model, accepts, outputSchema } = request;
  if (!outputSchema) return;
  const leaveOut = (reason: string) => {
    request.outputSchema = undefined;
    notice(`${model} ${reason}, so only the prompt asks for it. The answer is still checked.`);
  };
  if (accepts.outputSchema === 'never') return leaveOut('takes no output schema');
  if (accepts.outputSchema === 'withoutTools' && hasTools(request)) {
    return leaveOut('is not known to take an output schema beside tools');
  }
  if (countOptionalProperties(outputSchema) > accepts.maxOptionalProperties) {
    return leaveOut(`takes no output schema with more than ${accepts.maxOptionalProperties} optional properties`);
  }
  const { schema, keywords } = withoutRefusedRules(outputSchema, accepts);
  request.outputSchema = schema;
  if (!keywords.length) return;
  notice(`${model} cannot enforce the output schema's ${keywords.join(' and ')}. The answer is still checked.`);
};

// In this order, because reasoning depends on the output limit, and most of the rest on reasoning.
const STEPS = [
  fitOutputLimit,
  fitReasoning,
  fitReasoningToTools,
  fitSampling,
  fitToolChoice,
  fitToolSchemas,
  fitOutputSchema,
];

/** Maps each option to the nearest that the model accepts, or throws if there is none. */
export function fitRequest(asked: ModelRequest, accepts: Capabilities): { request: FittedRequest; notices: string[] } {
  const request: FittedRequest = { ...asked, accepts };
  const notices: string[] = [];
  for (const step of STEPS) step(request, (message) => notices.push(message));
  return { request, notices };
}
