import type { FileHandle } from 'node:fs/promises';
import { z } from 'zod';
import { typeOfBytes } from '../file-types.js';
import { loadFile } from '../files.js';
import { tool } from '../tool.js';
import { Folder, looksBinary, pathSchema, RESULT_LENGTH } from './folder.js';

const schema = z.object({
  path: pathSchema,
  offset: z.int().min(1).optional().describe('The first line to read, counted from 1.'),
  limit: z.int().min(1).optional().describe('The most lines to read.'),
  column: z.int().min(1).optional().describe('The character of the first line to start at, counted from 1.'),
});

export const readTool = (root: string) =>
  tool({
    name: 'read',
    description:
      'Reads a text file, an image or a PDF in the workspace. Each line of text comes after its number and a tab, which are not part of the file. A long file comes in pages.',
    schema,
    idempotent: true,
    async execute(input, { signal }) {
      const folder = await Folder.at(root);
      const location = await folder.locate(input.path, 'read');
      return folder.withFile(location, async (file, size) => {
        const { buffer, bytesRead } = await file.read({ position: 0 });
        const start = buffer.subarray(0, bytesRead);
        const name = JSON.stringify(input.path);
        if (typeOfBytes(start)) return [{ type: 'file', file: await loadFile(location) }];
        if (looksBinary(start)) return `[${name} is a binary file, or text that is not UTF-8, of ${size} bytes.]`;
        const page = await readPage(file, input, signal);
        return page.includes('\uFFFD') ? `${page}\n[\uFFFD may stand for bytes that are not UTF-8.]` : page;
      });
    },
  });

async function readPage(file: FileHandle, range: z.infer<typeof schema>, signal: AbortSignal): Promise<string> {
  const { offset = 1, limit = Infinity, column = 1 } = range;
  const rows: string[] = [];
  const endWith = (note: string) => [...rows, `[${note}]`].join('\n');
  let room = RESULT_LENGTH;
  let number = 0;
  for await (const lines of lineStarts(file, offset, column, signal)) {
    for (const line of lines) {
      if (++number < offset) continue;
      const row = `${number}\t${line}`;
      if (!rows.length && line.length > RESULT_LENGTH) {
        const shown = line.slice(0, RESULT_LENGTH).replace(/[\uD800-\uDBFF]$/, '');
        rows.push(`${number}\t${shown}`);
        return endWith(
          `The line goes on. To continue, read with offset=${number} and column=${column + shown.length}.`,
        );
      }
      if (rows.length === limit || (rows.length && row.length > room)) {
        return endWith(`The file goes on. To continue, read with offset=${number}.`);
      }
      rows.push(row);
      room -= row.length + 1;
    }
  }
  if (rows.length) return rows.join('\n');
  return endWith(number ? `The file ends at line ${number}.` : 'The file is empty.');
}

/** Every line in batches, each cut off a little past one page. Line `offset` starts at `column`. */
async function* lineStarts(file: FileHandle, offset: number, column: number, signal: AbortSignal) {
  const decoder = new TextDecoder();
  let number = 1;
  let length = 0;
  let line = '';
  const append = (text: string) => {
    const skipped = number === offset ? Math.max(0, column - 1 - length) : 0;
    if (line.length <= RESULT_LENGTH + 1) line += text.slice(skipped);
    length += text.length;
  };
  for await (const chunk of file.createReadStream({ start: 0, autoClose: false })) {
    signal.throwIfAborted();
    const [first = '', ...others] = decoder.decode(chunk as Buffer, { stream: true }).split('\n');
    append(first);
    const ended = [];
    for (const text of others) {
      ended.push(line.endsWith('\r') ? line.slice(0, -1) : line);
      number++;
      length = 0;
      line = '';
      append(text);
    }
    yield ended;
  }
  append(decoder.decode());
  if (length) yield [line];
}
