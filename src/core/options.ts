import { distance } from 'fastest-levenshtein';
import { LonghaulError } from './errors.js';
import { isRecord } from './json.js';
import { oneLine } from './text.js';

/** What other libraries call our options, where the spelling gives no clue. */
const OUR_NAME_FOR = new Map([
  ['instructions', 'system'],
  ['systemPrompt', 'system'],
  ['maxTokens', 'maxOutputTokens'],
  ['max_tokens', 'maxOutputTokens'],
  ['maxRetries', 'retry'],
  ['cursor', 'after'],
  ['maxTurns', 'maxSteps'],
  ['mcpServers', 'mcps'],
  ['parameters', 'schema'],
  ['abortSignal', 'signal'],
]);

function nearestName(name: string, known: readonly string[]): string | undefined {
  const ours = OUR_NAME_FOR.get(name);
  if (ours && known.includes(ours)) return ours;
  const editsTo = (candidate: string) => distance(name.slice(0, 100).toLowerCase(), candidate.toLowerCase());
  const [nearest] = known.toSorted((a, b) => editsTo(a) - editsTo(b));
  return nearest && editsTo(nearest) <= Math.max(name.length, nearest.length) / 2 ? nearest : undefined;
}

/** Names the first key of `given` that is not `known`, and what may have been meant. A key set to undefined is absent. */
export function unknownOptionProblem(given: object, known: readonly string[]): string | undefined {
  const [name] = Object.entries(given).find(([key, value]) => value !== undefined && !known.includes(key)) ?? [];
  if (name === undefined) return;
  const nearest = nearestName(name, known);
  const advice = nearest ? `did you mean "${nearest}"?` : `the options are ${known.join(', ') || 'none'}`;
  return `"${oneLine(name, 100)}" is not an option (${advice})`;
}

/** Throws unless the options of `owner`, such as `workspaceTools()`, are absent or an object with only `known` keys. */
export function refuseUnknownOptions<Options extends object>(
  owner: string,
  given: Options | undefined,
  known: readonly (keyof Options & string)[],
): void {
  if (given === undefined) return;
  const problem = isRecord(given) ? unknownOptionProblem(given, known) : 'the options must be an object';
  if (problem) throw new LonghaulError('INVALID_OPTION', `${owner}: ${problem}.`);
}
