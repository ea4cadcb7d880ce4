import { createRequire } from 'node:module';
import { LRUCache } from 'lru-cache';
import type { Provider } from '../core/provider.js';
import type { TokenCounts } from '../core/usage.js';
import { capabilitiesOf } from './capabilities.js';

/** US dollars for a million tokens. Cache reads and writes cost what other input does, unless they are given. */
export interface Price {
  input: number;
  output: number;
  cachedInput?: number;
  cacheWrite?: number;
}

export type Prices = Record<string, Price>;

export interface ModelChoice {
  provider: Provider;
  model: string;
}

type Catalogue = typeof import('@pydantic/genai-prices');

let catalogue: Catalogue | undefined;
/** The models that a search of the whole catalogue did not find. */
const unlisted = new LRUCache<string, true>({ max: 1000 });

function lookUp({ provider, model }: ModelChoice, usage: TokenCounts) {
  const { vendor } = provider;
  const key = `${vendor} ${model}`;
  if (!vendor || unlisted.get(key)) return;
  // Loaded here, as it is large, and synchronously, as `context()` is.
  const { calcPrice } = (catalogue ??= createRequire(import.meta.url)('@pydantic/genai-prices') as Catalogue);
  const counts = {
    input_tokens: usage.in,
    output_tokens: usage.out,
    cache_read_tokens: usage.cachedIn ?? 0,
    cache_write_tokens: usage.cacheWriteIn ?? 0,
  };
  try {
    const found = calcPrice(
      counts,
      model,
      vendor.includes('://') ? { providerApiUrl: vendor } : { providerId: vendor },
    );
    if (!found) unlisted.set(key, true);
    return found;
  } catch {
    // It refuses counts that contradict each other, which must not cost the turn its reply.
    return;
  }
}

/** In US dollars. Nothing means that the price is unknown, which is not the same as free. */
export function costOf(choice: ModelChoice, usage: TokenCounts, prices: Prices = {}): number | undefined {
  const price = Object.hasOwn(prices, choice.model) ? prices[choice.model] : undefined;
  if (!price) {
    const found = lookUp(choice, usage);
    return found && Object.keys(found.model_price).length ? found.total_price : undefined;
  }
  const { cachedIn = 0, cacheWriteIn = 0 } = usage;
  const { input, output, cachedInput = input, cacheWrite = input } = price;
  return (
    ((usage.in - cachedIn - cacheWriteIn) * input +
      cachedIn * cachedInput +
      cacheWriteIn * cacheWrite +
      usage.out * output) /
    1e6
  );
}

export function contextWindowOf(choice: ModelChoice): number | undefined {
  if (!choice.provider.vendor) return undefined;
  return lookUp(choice, { in: 0, out: 0 })?.model.context_window ?? capabilitiesOf({ model: choice.model }).window;
}

/** Says why a dollar budget cannot be kept with this model, if it cannot. */
export function unpricedProblem(choice: ModelChoice, prices?: Prices): string | undefined {
  if (costOf(choice, { in: 1, out: 1 }, prices) !== undefined) return;
  const model = JSON.stringify(choice.model);
  return `A dollar budget needs the price of ${model}, which is unknown. Set it on the agent, in dollars for a million tokens: prices: { ${model}: { input, output } }.`;
}
