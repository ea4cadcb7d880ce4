import { createHash } from 'node:crypto';

const MAX_LENGTH = 64;

const spell = (text: string) => text.replace(/[^\w-]/g, '_');

/** A name that every provider accepts. It depends on no other tool, so it holds when the server's list changes. */
export function toolName(server: string, tool: string): string {
  const name = `${spell(server).replace(/^(?=[\d-])/, '_')}_${spell(tool)}`;
  if (name.length <= MAX_LENGTH && spell(tool) === tool) return name;
  const hash = createHash('sha256').update(`${server}\0${tool}`).digest('hex').slice(0, 8);
  return `${name.slice(0, MAX_LENGTH - hash.length - 1)}_${hash}`;
}
