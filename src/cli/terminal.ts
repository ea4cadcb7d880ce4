import { styleText } from 'node:util';

/** Drops control characters, so that a model's or a tool's text cannot drive the terminal. */
export const plain = (text: string): string => text.replace(/[^\P{Cc}\n\t]/gu, '');

/** Writes a line about the run, as opposed to its answer. */
export function note(line: string, style: 'dim' | 'yellow' | 'red' = 'dim'): void {
  const colour = process.stderr.isTTY && process.stderr.hasColors();
  process.stderr.write(`${colour ? styleText(style, plain(line), { validateStream: false }) : plain(line)}\n`);
}

/** A word that a shell reads back as it is, for commands that we suggest. */
export const shellWord = (word: string): string =>
  /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
