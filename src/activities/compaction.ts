import { randomUUID } from 'node:crypto';
import type { CompactionContext } from '../core/compaction.js';
import { LonghaulError } from '../core/errors.js';
import type { Replacement } from '../core/journal.js';
import { canonicalJson } from '../core/json.js';
import { conversationProblem, type Message } from '../core/messages.js';
import type { CompactInput, CompactResult } from '../core/steps.js';
import { withAttempt } from './attempt.js';
import type { ActivityContext } from './context.js';
import { withFallback } from './fallback.js';
import { generate } from './generate.js';
import { repairMessages } from './recovery/apply.js';

export function compactConversation(input: CompactInput, context: ActivityContext): Promise<CompactResult> {
  return withAttempt(input, context, async ({ messages: stored, ...attempt }) => {
    const { agent, scope, output, signal } = attempt;
    const { session, step, refusedTokens = Infinity } = input;
    const isOverflow = input.trigger === 'overflow';
    const compaction = isOverflow ? agent.overflowCompaction : agent.compaction;
    if (!compaction) return { type: 'unconfigured' };
    const partId = `${output.nextReplyId()}.0`;
    output.emit({ type: 'part:start', part: { id: partId, type: 'compaction', status: 'running' } });

    const taskId = `${input.turnId}.user`;
    // Unasked, we never cut a message that the model has yet to read.
    const trigger = !agent.compaction && stored.at(-1)?.id === taskId ? 'beforeTurn' : input.trigger;
    // The message that opened the turn is not the compactor's to summarise.
    const held = trigger === 'beforeTurn' ? 1 : 0;
    const midTurn = trigger === 'betweenSteps' || trigger === 'overflow';
    // What the model refused would be refused in a request for a summary too.
    const before = repairMessages(stored.slice(0, stored.length - held), output.repairsFor(agent.model), taskId);
    await agent.learnContextWindow(signal);
    const usage = agent.context(before);
    const limit = Math.min(usage.limit, refusedTokens);
    const compactionContext: CompactionContext = {
      trigger,
      id: `${session.incarnation}-${step}`,
      taskId: midTurn ? taskId : undefined,
      usage: { ...usage, limit, free: Math.max(0, limit - usage.total) },
      signal,
      emit: (update) => output.emit({ type: 'compaction:update', partId, update }),
      async generate({ provider, model, ...request }) {
        const own = { provider: provider ?? agent.provider, model: model ?? agent.model };
        const { message } = await withFallback(provider || model ? [own] : agent.models, (choice) =>
          generate(choice.provider, { ...request, tools: [], model: choice.model }, attempt, { isShown: false }),
        );
        return message;
      },
    };
    const compacted = await agent.telemetry.compaction(scope, { trigger: input.trigger }, async () =>
      compaction.compact({ messages: structuredClone(before) }, compactionContext),
    );

    const problem =
      conversationProblem(compacted?.messages) ?? (midTurn && continuationProblem(compacted.messages, before));
    if (problem) {
      throw new LonghaulError(
        'COMPACTION_INVALID_MESSAGES',
        `The compactor returned an invalid conversation: ${problem}.`,
      );
    }
    const items = [...asReplacement(compacted.messages, stored), ...(held ? [stored.length - 1] : [])];
    const onTrial = isOverflow || undefined;
    return { type: 'compacted', items, partId, summary: compacted.summary, usage: attempt.billed(), onTrial };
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
