import { unlessAborted } from '../core/abort.js';
import { estimateTokens } from '../core/compaction.js';
import { ProviderError } from '../core/errors.js';
import type { AssistantMessage, FinishReason } from '../core/messages.js';
import type { ModelRequest, Provider, StreamEvent } from '../core/provider.js';
import { ReplyBuilder } from '../core/reply.js';
import { redact } from '../core/secrets.js';
import type { Stats } from '../core/usage.js';
import { costOf } from '../providers/prices.js';
import { resolveFiles } from '../tools/files.js';
import type { StreamAttempt } from './attempt.js';
import { MAX_TIMER_MS } from './signals.js';

export interface Generated {
  message: AssistantMessage;
  callPartIds: string[];
  usage: Stats;
  detail?: string;
}

type Finish = Extract<StreamEvent, { type: 'finish' }>;

export type Request = Omit<ModelRequest, 'signal'>;
/** Without `emit`, readers see nothing of the reply. */
export type Requester = Omit<StreamAttempt, 'emit' | 'messages'> & Partial<Pick<StreamAttempt, 'emit'>>;

/** Makes one model request, and fails if its stream goes silent or ends early. */
export async function generate(provider: Provider, request: Request, attempt: Requester): Promise<Generated> {
  const { agent, scope, signal } = attempt;
  await attempt.meter?.admit({ provider, model: request.model });
  const name = provider.name ?? 'custom';
  const resolver = agent.resolverFor(scope.turnId);
  const messages = await resolveFiles(request.messages, { resolver, provider: name, model: request.model, signal });
  return agent.telemetry.model(scope, { provider: name, request }, () =>
    stream(provider, name, { ...request, messages }, attempt),
  );
}

async function stream(provider: Provider, name: string, request: Request, attempt: Requester): Promise<Generated> {
  const stalled = new AbortController();
  const signal = AbortSignal.any([attempt.signal, stalled.signal]);
  const silence = `The model sent nothing for ${attempt.stallTimeout / 1000} s.`;
  const timer = setTimeout(
    () => stalled.abort(new ProviderError('stalled', silence)),
    Math.min(attempt.stallTimeout, MAX_TIMER_MS),
  );
  const reply = new ReplyBuilder(attempt.idPrefix, attempt.emit);

  let streamed = '';

  const read = async (): Promise<Finish> => {
    let finish: Finish | undefined;
    for await (const event of provider.stream({ ...request, signal })) {
      signal.throwIfAborted();
      timer.refresh();
      if (event.type === 'finish') finish = event;
      else reply.add(event);
      if (attempt.meter && 'delta' in event) streamed += event.delta;
    }
    if (!finish) throw new ProviderError('cut_stream', "The model's stream ended before its last event.");
    return finish;
  };
  const {
    reason,
    usage: counts,
    detail,
  } = await unlessAborted(signal, read())
    .finally(() => clearTimeout(timer))
    .catch(async (error: unknown) => {
      // A stream that broke off is billed all the same.
      if (attempt.meter && streamed) await attempt.meter.charge(estimate(provider, request, streamed, attempt), 0);
      throw error;
    });

  const { content, callPartIds } = reply.finish();
  const source = { provider: name, model: request.model };
  const cost = counts && costOf({ provider, model: request.model }, counts, attempt.agent.prices);
  const usage = { in: 0, out: 0, ...counts, cost };
  // A server that reports no usage must not be a way around the budget.
  await attempt.meter?.charge(counts ? usage : estimate(provider, request, JSON.stringify(content), attempt), 1);
  const finishReason = reconcile(reason, callPartIds.length > 0);
  return {
    message: { role: 'assistant', id: crypto.randomUUID(), ...source, content, finishReason },
    callPartIds,
    usage: { ...usage, breakdown: [{ ...source, ...usage }] },
    detail: detail && redact(detail),
  };
}

function estimate(provider: Provider, { model, messages }: Request, reply: string, { agent }: Requester): Stats {
  const counts = { in: agent.context(messages).total, out: estimateTokens(reply) };
  return { ...counts, cost: costOf({ provider, model }, counts, agent.prices) };
}

/** Servers disagree on the reason that goes with tool calls, so for a normal ending the content decides. */
function reconcile(reason: FinishReason, hasCalls: boolean): FinishReason {
  if (hasCalls && (reason === 'end_turn' || reason === 'pause_turn')) return 'tool_use';
  return !hasCalls && reason === 'tool_use' ? 'end_turn' : reason;
}
