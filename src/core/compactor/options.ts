import type { CompactionConfig } from '../compaction.js';
import { LonghaulError } from '../errors.js';
import { isRecord } from '../json.js';
import type { Provider } from '../provider.js';

export interface PromptCompactorOptions {
  /** Who writes the summary. By default, the agent's own provider and model. */
  provider?: Provider;
  model?: string;
  /** Says what the summary should hold. The warning to distrust the transcript is always added. */
  prompt?: string;
  /** The estimated size of a request at which to compact. By default, 75% of the context window. */
  thresholdTokens?: number;
  /** The most that the compacted conversation may take. By default, a third of the room under the threshold. */
  targetTokens?: number;
  /** How many of the user's messages to quote after the summary. Default 10. */
  recentUserMessages?: number;
  /** Applied over the defaults: `beforeTurn`, `betweenSteps` and `overflow` on, `afterTurn` off. */
  triggers?: CompactionConfig['triggers'];
}

export const DEFAULT_TRIGGERS = { beforeTurn: true, afterTurn: false, betweenSteps: true, overflow: true };

type Rule = [expected: string, accepts: (value: unknown) => boolean];

const text: Rule = ['a non-empty string', (value) => typeof value === 'string' && value.trim() !== ''];
const integerFrom = (least: number): Rule => [
  `an integer of at least ${least}`,
  (value) => Number.isSafeInteger(value) && (value as number) >= least,
];
const isTrigger = ([name, on]: [string, unknown]) => Object.hasOwn(DEFAULT_TRIGGERS, name) && typeof on === 'boolean';

const RULES: Record<keyof PromptCompactorOptions, Rule> = {
  provider: ['a provider, such as anthropic()', (value) => isRecord(value) && typeof value.stream === 'function'],
  model: text,
  prompt: text,
  thresholdTokens: integerFrom(1),
  targetTokens: integerFrom(1),
  recentUserMessages: integerFrom(0),
  triggers: [
    `an object that sets any of ${Object.keys(DEFAULT_TRIGGERS).join(', ')} to true or false`,
    (value) => isRecord(value) && Object.entries(value).every(isTrigger),
  ],
};

export function checkOptions(options: unknown): void {
  const invalid = (problem: string) => new LonghaulError('INVALID_CONFIG', `promptCompactor: ${problem}.`);
  if (!isRecord(options)) throw invalid('the options must be an object');
  for (const [name, value] of Object.entries(options)) {
    if (!Object.hasOwn(RULES, name)) throw invalid(`"${name}" is not one of ${Object.keys(RULES).join(', ')}`);
    const [expected, accepts] = RULES[name as keyof typeof RULES];
    if (value !== undefined && !accepts(value)) throw invalid(`${name} must be ${expected}`);
  }
}
