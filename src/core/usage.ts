import { isRecord } from './json.js';

/** Token counts, in one meaning for every provider: `in` and `out` include the optional counts. */
export interface TokenCounts {
  in: number;
  out: number;
  cachedIn?: number;
  cacheWriteIn?: number;
  reasoningOut?: number;
}

export interface Spending extends TokenCounts {
  /** US dollars, for tokens alone. Absent if the price of any of them is unknown. */
  cost?: number;
  /** Some request ended without the provider's own count, as a cancelled one does, and was estimated. */
  estimated?: true;
}

export interface ModelUsage extends Spending {
  provider: string;
  model: string;
}

export interface Stats extends Spending {
  breakdown?: ModelUsage[];
}

export const noUsage = (): Stats => ({ in: 0, out: 0 });

/** JSON writes a count that is not a number as null, which adds as 0. */
const hasCounts = (value: unknown): value is Record<string, unknown> =>
  isRecord(value) &&
  ['in', 'out', 'cost', 'cachedIn', 'cacheWriteIn', 'reasoningOut'].every(
    (key) => typeof (value[key] ?? 0) === 'number',
  );

/** Whether a value from outside can be added to a total. */
export function isStats(value: unknown): value is Stats {
  if (!hasCounts(value) || value.in === undefined || value.out === undefined) return false;
  const breakdown = value.breakdown ?? [];
  return Array.isArray(breakdown) && breakdown.every(hasCounts);
}

const isPriced = (usage: Spending) => usage.cost !== undefined || usage.in + usage.out === 0;

function addCounts(a: Spending, b: Spending): Spending {
  const sum: Spending = { in: a.in + b.in, out: a.out + b.out };
  if (isPriced(a) && isPriced(b) && (a.cost ?? b.cost) !== undefined) sum.cost = (a.cost ?? 0) + (b.cost ?? 0);
  for (const key of ['cachedIn', 'cacheWriteIn', 'reasoningOut'] as const) {
    if (a[key] !== undefined || b[key] !== undefined) sum[key] = (a[key] ?? 0) + (b[key] ?? 0);
  }
  if (a.estimated || b.estimated) sum.estimated = true;
  return sum;
}

export function addUsage(a: Stats = noUsage(), b: Stats = noUsage()): Stats {
  const breakdown = [...(a.breakdown ?? [])];
  for (const entry of b.breakdown ?? []) {
    const { provider, model } = entry;
    const index = breakdown.findIndex((known) => known.provider === provider && known.model === model);
    if (index < 0) breakdown.push(entry);
    else breakdown[index] = { provider, model, ...addCounts(breakdown[index]!, entry) };
  }
  return { ...addCounts(a, b), ...(breakdown.length > 0 && { breakdown }) };
}

export const formatCost = (cost: number | undefined): string =>
  typeof cost !== 'number' ? 'unknown' : `$${cost.toFixed(cost < 1 ? 4 : 2)}`;

const grouped = (count: number) => String(count).replace(/\B(?=(\d{3})+$)/g, ',');

export function formatUsage({ in: input, out, cost, estimated }: Stats): string {
  if (!input && !out) return 'no tokens yet';
  return `${estimated ? 'about ' : ''}${grouped(input)} tokens in, ${grouped(out)} out, ${cost === undefined ? 'cost unknown' : formatCost(cost)}`;
}
