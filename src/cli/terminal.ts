import { styleText } from 'node:util';
import type { Stats } from '../core/usage.js';

/** Drops control characters, so that a model's or a tool's text cannot drive the terminal. */
export const plain = (text: string): string => text.replace(/[^\P{Cc}\n\t]/gu, '');

/** JSON that also shows the characters which a terminal would act on, hide, or use to reorder the rest. */
export function visibleJson(value: unknown, indent?: number): string {
  const escape = (found: string) =>
    found
      .split('')
      .map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`)
      .join('');
  return JSON.stringify(value, undefined, indent).replace(/[^\P{Cc}\n]|\p{Cf}/gu, escape);
}

export const printJson = (value: unknown): void => console.log(visibleJson(value));

export type Style = 'dim' | 'yellow' | 'red';

export function styled(text: string, style: Style, stream: NodeJS.WriteStream = process.stderr): string {
  return stream.isTTY && stream.hasColors() ? styleText(style, plain(text), { validateStream: false }) : plain(text);
}

/** Writes a line about the run, as opposed to its answer. */
export function note(line: string, style: Style = 'dim'): void {
  process.stderr.write(`${styled(line, style)}\n`);
}

/** A word that a shell reads back as it is, for commands that we suggest. */
export const shellWord = (word: string): string =>
  /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;

export function formatDuration(ms: number): string {
  const seconds = Math.max(0, Math.round(ms / 1000));
  const [size, unit] = (
    [
      [86_400, 'd'],
      [3600, 'h'],
      [60, 'min'],
    ] as const
  ).find(([least]) => seconds >= 2 * least) ?? [1, 's'];
  return `${Math.floor(seconds / size)} ${unit}`;
}

export const formatCost = ({ cost }: Stats): string =>
  cost === undefined ? '?' : `$${cost.toFixed(cost < 1 ? 4 : 2)}`;

export function formatUsage(usage: Stats): string {
  const tokens = `${usage.in.toLocaleString('en')} in, ${usage.out.toLocaleString('en')} out`;
  return usage.in + usage.out
    ? `${tokens}, ${usage.cost === undefined ? 'cost unknown' : formatCost(usage)}`
    : 'no tokens yet';
}

/** Says where to set the prices that are missing, if any are. */
export function priceAdvice({ breakdown = [] }: Stats): string | undefined {
  const unpriced = breakdown.find(({ cost }) => cost === undefined);
  return (
    unpriced &&
    `For the cost, set the agent's prices: { ${JSON.stringify(unpriced.model)}: { input, output } }, in dollars for a million tokens.`
  );
}
