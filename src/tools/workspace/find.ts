import type { Dirent } from 'node:fs';
import { lstat, readdir } from 'node:fs/promises';
import { basename, join, relative } from 'node:path';
import { createContext, Script } from 'node:vm';
import picomatch from 'picomatch';
import { z } from 'zod';
import { oneLine, shorten } from '../../core/text.js';
import { tool } from '../tool.js';
import { Folder, looksBinary, MAX_TEXT_BYTES, pathSchema, RESULT_LENGTH, unlessMissing } from './folder.js';
import { OUTPUT_FOLDER } from './output.js';

const SKIPPED = new Set(['.git', 'node_modules', OUTPUT_FOLDER]);
const MATCH_TIMEOUT_MS = 1000;
const LINES_PER_BATCH = 5000;
const EXCERPT_LENGTH = 400;

const scope = z.object({
  path: pathSchema.optional(),
  glob: z.string().max(1000).optional().describe('Such as "src/**/*.ts". One with no slash matches at any depth.'),
  offset: z.int().min(0).optional().describe('How many results to skip.'),
});

export const listTool = (root: string) =>
  tool({
    name: 'list',
    description:
      'Lists a folder of the workspace or, with a glob, the matching files below it. Folders end in "/" and symbolic links in "@". Skips .git and node_modules.',
    schema: scope,
    idempotent: true,
    async execute({ path = '.', glob, offset }, { signal }) {
      const folder = await Folder.at(root);
      async function* rows() {
        for await (const { location, kind } of walk(folder, path, glob || undefined, signal)) {
          yield rowName(folder, location) + (kind.isDirectory() ? '/' : kind.isSymbolicLink() ? '@' : '');
        }
      }
      return pageOf(rows(), offset);
    },
  });

export const searchTool = (root: string) =>
  tool({
    name: 'search',
    description:
      'Finds the lines that match a pattern in a file or folder of the workspace, as path:line:text. Skips .git, node_modules, binary files and symbolic links.',
    schema: z.object({
      pattern: z.string().min(1).max(10_000).describe('A JavaScript regular expression, matched against each line.'),
      literal: z.boolean().optional().describe('Take the pattern as plain text.'),
      ignoreCase: z.boolean().optional(),
      ...scope.shape,
    }),
    idempotent: true,
    async execute({ pattern, literal, ignoreCase, path = '.', glob, offset }, { signal }) {
      const source = literal ? pattern.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&') : pattern;
      const expression = new RegExp(source, ignoreCase ? 'i' : '');
      const folder = await Folder.at(root);
      async function* rows() {
        for await (const { location, kind } of walk(folder, path, glob || '*', signal)) {
          if (kind.isFile()) yield* searchFile(folder, location, expression, signal);
        }
      }
      return pageOf(rows(), offset);
    },
  });

async function* searchFile(folder: Folder, location: string, expression: RegExp, signal: AbortSignal) {
  const name = rowName(folder, location);
  let lines: string[];
  try {
    lines = await folder.withFile(location, async (file, size) => {
      const { buffer, bytesRead } = await file.read({ position: 0 });
      const start = buffer.subarray(0, bytesRead);
      if (looksBinary(start)) return [];
      if (size > MAX_TEXT_BYTES) throw new Error('it is larger than 16 MiB');
      return new TextDecoder().decode(bytesRead === size ? start : await file.readFile()).split(/\r?\n/);
    });
  } catch (error) {
    yield `[${name} was not searched: ${oneLine((error as Error).message)}]`;
    return;
  }
  if (!lines.at(-1)) lines.pop();
  for (let first = 0; first < lines.length; first += LINES_PER_BATCH) {
    // Lets a cancel, and other sessions, in between batches.
    if (first) await new Promise(setImmediate);
    signal.throwIfAborted();
    const batch = lines.slice(first, first + LINES_PER_BATCH);
    const positions = inTime(`The pattern, in ${name},`, () => batch.map((line) => line.search(expression)));
    for (const [index, line] of batch.entries()) {
      if (positions[index]! >= 0) yield `${name}:${first + index + 1}:${excerpt(line, positions[index]!)}`;
    }
  }
}

function excerpt(line: string, position: number): string {
  if (line.length <= EXCERPT_LENGTH) return line;
  const start = Math.max(0, position - EXCERPT_LENGTH / 4);
  return `[part of a long line, from column ${start + 1}] ${shorten(line.slice(start), EXCERPT_LENGTH)}`;
}

function rowName(folder: Folder, location: string): string {
  const name = folder.nameOf(location);
  return /\p{Cc}/u.test(name) ? JSON.stringify(name) : name;
}

interface Entry {
  location: string;
  kind: Pick<Dirent, 'isFile' | 'isDirectory' | 'isSymbolicLink'>;
}

/** A folder's own entries or, with a glob, the matching files at any depth. Links are never followed. */
async function* walk(folder: Folder, path: string, glob: string | undefined, signal: AbortSignal) {
  const start = await folder.locate(path, 'read');
  const kind = await lstat(start).catch(unlessMissing);
  if (!kind) throw new Error(`There is no file or folder ${JSON.stringify(path)}.`);
  const isMatch = inTime('The glob', () =>
    picomatch(glob ?? '*', { dot: true, windows: process.platform === 'win32' }),
  );
  // Models write a glob from the folder that they named as often as from the root.
  const namesOf = ({ location }: Entry) =>
    glob?.includes('/') ? [relative(start, location), folder.nameOf(location)] : [basename(location)];

  async function* visit(parent: string): AsyncGenerator<Entry> {
    signal.throwIfAborted();
    const children = await readdir(parent, { withFileTypes: true }).catch((error: unknown) => {
      if (parent === start) throw error;
      return [];
    });
    const entries = children
      .filter(({ name }) => !SKIPPED.has(name))
      .sort((a, b) => (a.name < b.name ? -1 : 1))
      .map((child) => ({ location: join(parent, child.name), kind: child }))
      .filter(({ location }) => !folder.refusal(location, 'read'));
    if (!glob) return yield* entries;
    const wanted = (entry: Entry) =>
      glob === '*' || inTime('The glob', () => namesOf(entry).some((name) => isMatch(name)));
    for (const entry of entries) {
      if (entry.kind.isDirectory()) yield* visit(entry.location);
      else if (wanted(entry)) yield entry;
    }
  }
  yield* kind.isDirectory() ? visit(start) : [{ location: start, kind }];
}

async function pageOf(results: AsyncIterable<string>, offset = 0): Promise<string> {
  let page = '';
  let seen = 0;
  for await (const result of results) {
    if (seen++ < offset) continue;
    if (page.length + result.length > RESULT_LENGTH) {
      return `${page}[There are more results. To continue, repeat the call with offset=${seen - 1}.]`;
    }
    page += `${result}\n`;
  }
  return page.slice(0, -1) || (seen ? `[There are only ${seen} results.]` : '[Nothing found.]');
}

let timed: { script: Script; context: { work?: () => unknown } } | undefined;

/** A script's timeout is the one thing that interrupts a regular expression on this thread. */
function inTime<T>(subject: string, work: () => T): T {
  const { script, context } = (timed ??= { script: new Script('work()'), context: createContext() });
  context.work = work;
  try {
    return script.runInContext(context, { timeout: MATCH_TIMEOUT_MS }) as T;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'ERR_SCRIPT_EXECUTION_TIMEOUT') throw error;
    throw new Error(`${subject} took too long to match. Use a simpler one, without nested or leading repetition.`);
  } finally {
    context.work = undefined;
  }
}
