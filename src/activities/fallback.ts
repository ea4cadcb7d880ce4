import { ProviderError } from '../core/errors.js';
import type { Provider } from '../core/provider.js';
import type { ModelChoice } from '../providers/prices.js';

const DEFAULT_REST_MS = 30_000;
const LONGEST_REST_MS = 10 * 60 * 1000;

/** Until when each model goes to the back of the line, so that not every step waits for it to fail again. */
const resting = new WeakMap<Provider, Map<string, number>>();

const isResting = ({ provider, model }: ModelChoice) => (resting.get(provider)?.get(model) ?? 0) > Date.now();

function rest({ provider, model }: ModelChoice, { retryAfterMs = DEFAULT_REST_MS }: ProviderError): void {
  const until = Date.now() + Math.min(retryAfterMs, LONGEST_REST_MS);
  resting.set(provider, (resting.get(provider) ?? new Map<string, number>()).set(model, until));
}

interface Hooks {
  onSwitch?(this: void, reason: string): void;
  /** Whether what a fallback threw is worse than waiting for a model that may come back. */
  isLastResort?(this: void, error: unknown): boolean;
}

/** Asks the agent's models in order, until one is available. One pass is one attempt. */
export async function withFallback<T>(
  models: readonly ModelChoice[],
  ask: (choice: ModelChoice) => Promise<T>,
  { onSwitch, isLastResort }: Hooks = {},
): Promise<T> {
  const line = [...models.filter((choice) => !isResting(choice)), ...models.filter(isResting)];
  const failures = new Map<ModelChoice, ProviderError>();
  let lastResort: unknown;
  for (const [turn, choice] of line.entries()) {
    try {
      return await ask(choice);
    } catch (error) {
      if (choice !== models[0] && isLastResort?.(error)) {
        lastResort ??= error;
        continue;
      }
      if (!(error instanceof ProviderError)) throw error;
      const isUnavailable = error.retryable || error.code === 'quota';
      // A fallback that is set up badly must not end a turn that its first choice could still finish.
      if (!isUnavailable && (choice === models[0] || error.code === 'context_overflow')) throw error;
      failures.set(choice, error);
      rest(choice, error);
      const next = line[turn + 1];
      if (next) onSwitch?.(`${error.message} Switching to ${next.model}.`);
    }
  }
  const soonest = [...failures.values()]
    .filter(({ retryable }) => retryable)
    .sort((a, b) => (a.retryAfterMs ?? 0) - (b.retryAfterMs ?? 0));
  throw soonest[0] ?? lastResort ?? failures.get(models[0]!);
}
