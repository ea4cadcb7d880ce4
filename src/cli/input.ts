import { fstatSync } from 'node:fs';
import { LonghaulError } from '../core/errors.js';
import { LIMITS } from '../core/limits.js';
import type { FilePart, UserContent } from '../core/messages.js';
import { loadFile } from '../tools/files.js';
import { note } from './terminal.js';

const SOCKET_WAIT_MS = 100;
const SAY_AFTER_MS = 2000;

async function readPipe(optional: boolean): Promise<string> {
  const { stdin } = process;
  const kind = fstatSync(0);
  if (stdin.isTTY || kind.isCharacterDevice()) return '';
  // A program that starts us may leave a socket open with no plan to write to it. A shell's pipe is always read.
  const mayBeUnused = optional && kind.isSocket();
  const timer = mayBeUnused
    ? setTimeout(() => stdin.push(null), SOCKET_WAIT_MS)
    : setTimeout(note, SAY_AFTER_MS, 'Waiting for standard input…');
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of stdin as AsyncIterable<Buffer>) {
    clearTimeout(timer);
    if ((size += chunk.length) > LIMITS.message)
      throw new LonghaulError('INVALID_MESSAGE', `Standard input is above the limit of ${LIMITS.message} bytes.`);
    chunks.push(chunk);
  }
  clearTimeout(timer);
  const text = new TextDecoder().decode(Buffer.concat(chunks));
  if (text.includes('\0'))
    throw new LonghaulError('INVALID_MESSAGE', 'Standard input is not UTF-8 text. Attach other files with --file.');
  return text.trimEnd();
}

/** The argument, then piped input, then files. Nothing if there is none of them. */
export async function readMessage(
  argument: string | undefined,
  paths: string[] = [],
  mayBeEmpty = false,
): Promise<UserContent | undefined> {
  const piped = await readPipe(mayBeEmpty || (argument !== undefined && argument !== '-'));
  const text = [argument === '-' ? '' : argument, piped].filter(Boolean).join('\n\n');
  const files = await Promise.all(
    paths.map(async (path): Promise<FilePart> => ({ type: 'file', file: await loadFile(path) })),
  );
  if (!files.length) return text || argument;
  return text ? [{ type: 'text', text }, ...files] : files;
}
