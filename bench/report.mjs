import { median } from './statistics.mjs';

export const short = (value) => Number(value.toPrecision(3));

/** The median, and the range if there is more than one value. */
export function spread(values) {
  const range = values.length > 1 ? ` (${short(Math.min(...values))}–${short(Math.max(...values))})` : '';
  return `${short(median(values))}${range}`;
}

/** Rounded down, so that a miss never reads as the target. */
export const times = (ratio) => `${(Math.floor(ratio * 10) / 10).toFixed(1)}×`;

export const markdown = (head, lines) =>
  [head, head.map(() => '---'), ...lines].map((cells) => `| ${cells.join(' | ')} |`).join('\n');

/** Median times at a usual size and at ten times that. `prepare` returns what to time, or nothing for an empty cell. */
export async function atBothSizes(usual, prepare) {
  const figures = [];
  for (const size of [usual, usual * 10]) {
    const taken = [];
    while (taken.length < 3) {
      const timed = await prepare(size);
      if (!timed) return '';
      const began = performance.now();
      await timed();
      taken.push(performance.now() - began);
    }
    figures.push(Math.round(median(taken)));
  }
  return figures.join(' / ');
}
