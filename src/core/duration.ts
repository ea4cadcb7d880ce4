import { LonghaulError } from './errors.js';

/** Milliseconds, or a number and a unit such as `'30s'`, `'5 minutes'` or `'2h'`. */
export type Duration = number | string;

const UNITS: [RegExp, number][] = [
  [/^(ms|milliseconds?)$/, 1],
  [/^(s|secs?|seconds?)$/, 1000],
  [/^(m|mins?|minutes?)$/, 60_000],
  [/^(h|hrs?|hours?)$/, 3_600_000],
  [/^(d|days?)$/, 86_400_000],
  [/^(w|weeks?)$/, 604_800_000],
];

const TEN_YEARS = 3650 * 86_400_000;

export function toMilliseconds(duration: Duration, name: string): number {
  const [, amount, unit = ''] = /^(\d+(?:\.\d+)?) ?([a-z]+)$/.exec(String(duration).trim().toLowerCase()) ?? [];
  const value =
    typeof duration === 'number' ? duration : Number(amount) * (UNITS.find(([is]) => is.test(unit))?.[1] ?? NaN);
  if (value > 0) return Math.min(Math.ceil(value), TEN_YEARS);
  const expected = 'a positive number of milliseconds, or a duration such as "30s" or "2h"';
  throw new LonghaulError('INVALID_OPTION', `${name} must be ${expected}, not ${JSON.stringify(duration)}.`);
}
