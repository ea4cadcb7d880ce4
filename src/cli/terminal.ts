import { styleText } from 'node:util';
import { visibleJson } from '../core/text.js';
import type { Stats } from '../core/usage.js';

/** Drops control characters, so that a model's or a tool's text cannot drive the terminal. */
export const plain = (text: string): string => text.replace(/[^\P{Cc}\n\t]/gu, '');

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

/** Says where to set the prices that are missing, if any are. */
export function priceAdvice({ breakdown = [] }: Stats): string | undefined {
  const unpriced = breakdown.find(({ cost }) => cost === undefined);
  return (
    unpriced &&
    `For the cost, set the agent's prices: { ${JSON.stringify(unpriced.model)}: { input, output } }, in dollars for a million tokens.`
  );
}
