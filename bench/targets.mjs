// Judges a side's figures by a row's targets.
import { short, times } from './report.mjs';
import { median } from './statistics.mjs';

/** How many times better the side is than the best of these peers, or nothing if one of them did not run. */
export function ratioOf({ values, higherIsBetter }, side, peers) {
  if (![side, ...peers].every((name) => values[name])) return undefined;
  const own = median(values[side]);
  const theirs = peers.map((name) => median(values[name]));
  if (!higherIsBetter) return Math.min(...theirs) / own;
  return own === 0 ? 0 : own / Math.max(...theirs);
}

export function describeTarget(target) {
  if (target.over) return `${target.times}× ${target.over.label}`;
  return 'atMost' in target ? `at most ${target.atMost}` : `at least ${target.atLeast}`;
}

/** The figure that the target looks at, and whether it is met. It is empty if there is no such figure. */
export function verdict(row, side, { over, times: leastRatio, atMost = Infinity, atLeast = -Infinity }) {
  const say = (figure, isMet) => `${figure}, ${isMet ? 'met' : '**missed**'}`;
  if (over) {
    const ratio = ratioOf(row, side, over.sides);
    if (ratio === undefined) return '';
    return say(ratio === Infinity ? 'the peers have 0' : times(ratio), ratio >= leastRatio);
  }
  if (!row.values[side]) return '';
  const value = median(row.values[side]);
  return say(short(value), value <= atMost && value >= atLeast);
}
