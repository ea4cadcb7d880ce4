import { randomUUID } from 'node:crypto';
import type { CompactionContext } from '../core/compaction.js';
import { LonghaulError } from '../core/errors.js';
import type { Replacement } from '../core/journal.js';
import { canonicalJson } from '../core/json.js';
import { conversationProblem, type Message } from '../core/messages.js';
import type { CompactInput, CompactResult } from '../core/steps.js';
import { addUsage, noUsage } from '../core/usage.js';
import { withAttempt } from './attempt.js';
import type { ActivityContext } from './context.js';
import { generateWithFallback } from './fallback.js';
import { generate } from './generate.js';

export function compactConversation(input: CompactInput, context: ActivityContext): Promise<CompactResult> {
  return withAttempt(input, context, async ({ messages, emit, ...attempt }) => {
    const { agent, scope } = attempt;
    const { compaction } = agent;
    if (!compaction) return { type: 'unconfigured' };
    const { trigger, session, step } = input;
    const partId = `${attempt.idPrefix}.0`;
    emit({ type: 'part:start', part: { id: partId, type: 'compaction', status: 'running' } });

    // The message that opened the turn is not the compactor's to summarise.
    const held = trigger === 'beforeTurn' ? 1 : 0;
    const before = messages.slice(0, messages.length - held);
    let usage = noUsage();
    const compactionContext: CompactionContext = {
      trigger,
      id: `${session.incarnation}-${step}`,
      taskId: trigger === 'betweenSteps' || trigger === 'overflow' ? `${input.turnId}.user` : undefined,
      usage: agent.context(before),
      signal: attempt.signal,
      emit: (update) => emit({ type: 'compaction:update', partId, update }),
      async generate({ provider, model, ...given }) {
        const request = { ...given, tools: [] };
        const generated = await (provider || model
          ? generate(provider ?? agent.provider, { ...request, model: model ?? agent.model }, attempt)
          : generateWithFallback(request, attempt));
        usage = addUsage(usage, generated.usage);
        return generated.message;
      },
    };
    const compacted = await agent.telemetry.compaction(scope, { trigger }, async () =>
      compaction.compact({ messages: structuredClone(before) }, compactionContext),
    );

    const midTurn = trigger === 'betweenSteps' || trigger === 'overflow';
    const problem =
      conversationProblem(compacted?.messages) ?? (midTurn && continuationProblem(compacted.messages, before));
    if (problem) {
      throw new LonghaulError(
        'COMPACTION_INVALID_MESSAGES',
        `The compactor returned an invalid conversation: ${problem}.`,
      );
    }
    const items = [...asReplacement(compacted.messages, before), ...(held ? [before.length] : [])];
    return { type: 'compacted', items, partId, summary: compacted.summary, usage };
  });
}

function continuationProblem(after: Message[], before: Message[]): string | undefined {
  if (!after.length) return 'it is empty, and the turn must go on from it';
  const endsInReply = after.at(-1)!.role === 'assistant' && before.at(-1)?.role !== 'assistant';
  return endsInReply ? 'it ends with an assistant message, and the turn must go on from it' : undefined;
}

/** Kept messages travel as indexes, so that history and the archive do not hold them twice. */
function asReplacement(after: Message[], before: Message[]): Replacement {
  const indexById = new Map(before.map(({ id }, index) => [id, index]));
  return after.map((message) => {
    const index = indexById.get(message.id);
    if (index !== undefined && canonicalJson(before[index]) === canonicalJson(message)) return index;
    return { ...message, id: index === undefined && message.id ? message.id : randomUUID() };
  });
}
