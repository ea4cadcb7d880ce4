import { readFileSync, statSync } from 'node:fs';
import { parseEnv } from 'node:util';

export const readText = (path: string): string => new TextDecoder().decode(readFileSync(path));

/** The environment wins over the file. */
export function loadDotEnv(): void {
  if (!statSync('.env', { throwIfNoEntry: false })?.isFile()) return;
  const text = readText('.env');
  if (text.includes('\0')) throw new Error('.env is not UTF-8 text. Save it again as UTF-8.');
  for (const [name, value] of Object.entries(parseEnv(text.replace(/\r\n?/g, '\n'))))
    if (value) process.env[name] ??= value;
}
