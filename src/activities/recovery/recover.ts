import { ProviderError } from '../../core/errors.js';
import { filesOf } from '../../core/messages.js';
import type { Provider } from '../../core/provider.js';
import type { Repair } from '../../core/repairs.js';
import { generate, probe, type Generated, type Request, type Requester } from '../generate.js';
import { applyRepairs, isProviderSpecific } from './apply.js';
import { describeRepairs } from './describe.js';
import {
  findContentRepairs,
  findFileRepairs,
  findOutputSchemaRepairs,
  findToolRepairs,
  LEAST,
  remainingFiles,
  stepsOf,
  takesTheTask,
  type Case,
} from './diagnose.js';

/** Bounds the search when nearly everything is refused. What has not been probed by then counts as refused. */
const MAX_PROBES = 300;
const PAYLOAD_TOO_LARGE = 413;

/** What compaction can still do for this request. */
export type CompactionChance =
  | 'untried'
  /** The request holds its result, which is much smaller than what was refused before. */
  | 'promising'
  /** It was tried, and the provider refused the request for a summary too. */
  | 'refused'
  | 'spent'
  | 'off';

/** No milder repair will do, so the conversation should be compacted and the request made again. */
export class NeedsCompaction extends Error {}

/** Asks one model, with the repairs that it has needed before. If it refuses, looks for more, the mildest first. */
export async function generateWithRepairs(
  provider: Provider,
  request: Request,
  attempt: Requester,
  compaction: CompactionChance,
): Promise<Generated> {
  const taskId = `${attempt.scope.turnId}.user`;
  const { output } = attempt;
  const known = output.repairsFor(request.model);
  const send = (repairs: Repair[]) =>
    generate(provider, applyRepairs(request, repairs, taskId), attempt).catch((error: unknown) => {
      if (!(error instanceof ProviderError && error.isRefusal)) throw error;
      // A model that has begun its reply had accepted the request, though it may yet find that it has no room.
      if (output.hasShownReply && error.code !== 'context_overflow') throw error;
      output.voidReply(error.message);
      return error;
    });
  const refusal = await send(known);
  if (!(refusal instanceof ProviderError)) return refusal;

  let probes = 0;
  const refused: Case = {
    request,
    taskId,
    repairs: [...known],
    accepts: async (contents) =>
      probes++ < MAX_PROBES && probe(provider, { ...request, ...LEAST, ...contents }, attempt),
  };
  for await (const repairs of remedies(refused, refusal, compaction)) {
    const answer = await send(repairs);
    if (answer instanceof ProviderError) continue;
    const added = repairs.slice(known.length);
    if (added.length) {
      output.keepRepairs(request.model, added, request.messages);
      const message = describeRepairs(added, request.messages);
      output.notify({ kind: 'repaired', message, cause: refusal.message });
    }
    return answer;
  }
  throw refusal;
}

/** Each list of repairs to try, which starts with those known before. */
async function* remedies(
  refused: Case,
  refusal: ProviderError,
  compaction: CompactionChance,
): AsyncGenerator<Repair[]> {
  const { messages, tools, outputSchema } = refused.request;
  const { repairs } = refused;
  // Too many tokens need no diagnosis. Too many bytes may be the doing of a file or a tool.
  const isTooManyTokens = refusal.code === 'context_overflow' && refusal.status !== PAYLOAD_TOO_LARGE;
  if (isTooManyTokens && compaction === 'untried') throw new NeedsCompaction();
  if (isTooManyTokens && compaction === 'off') return;
  const hasOnlyTheTask = messages.length === 1 && !filesOf(messages[0]!).length && !tools.length && !outputSchema;
  if (hasOnlyTheTask || !(await takesTheTask(refused))) return;
  if (isTooManyTokens && compaction === 'promising') throw new NeedsCompaction();

  for (const find of [findFileRepairs, findToolRepairs, findOutputSchemaRepairs]) {
    repairs.push(...(await find(refused)));
    // Also with nothing found, so that a refusal which has passed is not put down to the guesses below.
    yield repairs;
  }
  for (const guess of fileGuesses(refused)) yield [...repairs, guess];
  const lastSpecific = messages.findLast(
    ({ role, content }) => role === 'assistant' && content.some(isProviderSpecific),
  );
  if (lastSpecific) {
    repairs.push({ type: 'continuityThrough', message: lastSpecific.id! });
    yield repairs;
  }

  // What came before the last reply has been accepted once, and costs a whole reading to search.
  const lastReply = Math.max(
    0,
    messages.findLastIndex(({ role }) => role === 'assistant'),
  );
  yield* withContentRepairs(refused, messages.slice(lastReply));
  if (compaction === 'untried') throw new NeedsCompaction();
  yield* withContentRepairs(refused, messages.slice(0, lastReply));
  // To drop what does not fit is for the agent's compactor to decide, if that could be asked.
  if (compaction === 'off' || (isTooManyTokens && compaction !== 'refused')) return;
  const steps = stepsOf(messages);
  for (let kept = steps.length >> 1; kept > 0; kept >>= 1)
    yield [...repairs, { type: 'messagesThrough', message: steps.at(-kept - 1)!.at(-1)!.id! }];
}

async function* withContentRepairs(refused: Case, messages: Request['messages']): AsyncGenerator<Repair[]> {
  const found = await findContentRepairs(refused, messages);
  refused.repairs.push(...found);
  if (found.length) yield refused.repairs;
}

/** Files that are taken alone may be refused where they stand: first all but the newest message's, and then all. */
function fileGuesses(refused: Case): Repair[] {
  const places = remainingFiles(refused).map(({ place }) => place);
  const newest = places.at(-1);
  const lastOlder = places.findLast(({ message }) => message !== newest?.message);
  return [lastOlder, newest].flatMap((place) => (place ? { type: 'filesThrough', ...place } : []));
}
