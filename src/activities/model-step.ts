import type { CompactionTrigger } from '../core/compaction.js';
import { messageOf, ProviderError } from '../core/errors.js';
import { textOf, toolCallsOf, type Message, type ToolCallPart } from '../core/messages.js';
import type { RequestOptions } from '../core/provider.js';
import { redact } from '../core/secrets.js';
import type { CallPlan, ModelInput, ModelResult } from '../core/steps.js';
import { needsApproval } from '../tools/input.js';
import { approvalTimeoutOf, specOf, timeoutOf } from '../tools/tool.js';
import { withAttempt, type StreamAttempt } from './attempt.js';
import { deliverContext } from './context-delivery.js';
import { FinalFailure, type ActivityContext, type HostedAgent, type Services } from './context.js';
import { generateWithFallback } from './fallback.js';
import type { Generated } from './generate.js';
import { nativeSchema, readOutput } from './output.js';

export function modelStep(input: ModelInput, context: ActivityContext): Promise<ModelResult> {
  return withAttempt(input, context, async (attempt) => {
    const { agent, messages } = attempt;
    // A context store that fails is caught up later, at the latest when the turn ends.
    if (agent.contextStore) await deliverContext(context.store, input.session, agent.contextStore).catch(() => {});
    await agent.listMcpTools();

    const trigger = input.stepsTaken === 0 ? 'beforeTurn' : 'betweenSteps';
    const candidate = trigger === 'beforeTurn' ? messages.slice(0, -1) : messages;
    if (!input.compacted.length && wantsCompaction(agent, trigger, candidate)) return { type: 'compact', trigger };

    const options = mergeOptions(agent.requestOptions, input.options);
    const { system, registry } = agent;
    const tools = { tools: registry.executable().map(specOf), providerTools: registry.provider() };
    const outputSchema = input.schema && nativeSchema(input.schema);
    const request = { ...options, ...tools, system, messages, outputSchema, sessionId: input.session.id };
    try {
      return await describeReply(await generateWithFallback(request, attempt), input, attempt, options, context);
    } catch (error) {
      if (!(error instanceof ProviderError && error.code === 'context_overflow')) throw error;
      return recoverFromOverflow(error, agent, input);
    }
  });
}

function mergeOptions(defaults: RequestOptions, overrides: RequestOptions = {}): RequestOptions {
  const merged = { ...defaults, ...overrides };
  if (overrides.providerOptions) merged.providerOptions = { ...defaults.providerOptions, ...overrides.providerOptions };
  return merged;
}

function wantsCompaction(
  agent: HostedAgent,
  trigger: Exclude<CompactionTrigger, 'manual'>,
  messages: Message[],
): boolean {
  const { compaction } = agent;
  if (!compaction?.triggers?.[trigger] || !messages.length) return false;
  try {
    return (
      compaction.shouldCompactOnTrigger?.({ messages: [...messages] }, { usage: agent.context(messages), trigger }) ??
      true
    );
  } catch (error) {
    // Like an automatic compaction that fails, this must not cost the turn its reply.
    process.emitWarning(`shouldCompactOnTrigger threw: ${redact(messageOf(error))}`, 'LonghaulWarning');
    return false;
  }
}

function recoverFromOverflow(error: ProviderError, { compaction }: HostedAgent, input: ModelInput): ModelResult {
  const enabled = compaction && compaction.triggers?.overflow !== false;
  if (enabled && !input.compacted.includes('overflow')) return { type: 'compact', trigger: 'overflow' };
  const advice = enabled
    ? 'Compaction did not make the conversation small enough.'
    : 'Call setCompaction(promptCompactor()) so that the conversation is summarised when it gets too long.';
  throw new FinalFailure('context_overflow', `${error.message} ${advice}`);
}

async function describeReply(
  { message, callPartIds, usage, detail }: Generated,
  input: ModelInput,
  { agent, messages }: StreamAttempt,
  options: RequestOptions,
  services: Services,
): Promise<ModelResult> {
  const calls = await Promise.all(
    toolCallsOf(message).map((call, position) => planCall(call, callPartIds[position]!, agent, input)),
  );
  const endsWell = message.finishReason === 'end_turn' || message.finishReason === 'refusal';
  return {
    type: 'reply',
    message,
    usage,
    calls,
    detail,
    output:
      input.schema && message.finishReason === 'end_turn'
        ? readOutput(textOf(message.content), input.schema)
        : undefined,
    facts: { ...agent.facts, model: message.model, searchable: await services.isSearchable() },
    machine: calls.some(({ pinned }) => pinned) ? services.machine : undefined,
    sequential: options.parallelToolCalls === false || undefined,
    lastStep: input.stepsTaken + 1 >= agent.maxSteps || undefined,
    compactAfter: (endsWell && wantsCompaction(agent, 'afterTurn', [...messages, message])) || undefined,
  };
}

async function planCall(
  call: ToolCallPart,
  partId: string,
  agent: HostedAgent,
  { session }: ModelInput,
): Promise<CallPlan> {
  const tool = agent.registry.get(call.name);
  const plan = { partId, timeout: timeoutOf(tool) };
  if (!tool || call.unparsedArguments !== undefined) return plan;
  const { idempotent, local, pinned } = tool;
  const approval = (await needsApproval(tool, call.parameters, session))
    ? { timeout: approvalTimeoutOf(tool) }
    : undefined;
  return { ...plan, idempotent, local, pinned, approval, subAgent: tool.subAgent && true };
}
