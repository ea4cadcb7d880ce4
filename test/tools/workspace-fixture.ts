import * as fs from 'node:fs';
import { dirname, join } from 'node:path';
import { workspaceTools } from 'longhaul';
import { scratch } from '../support/harness.js';

/** A folder with these files, and its tools as plain functions. */
export function workspace(files = {}, options = {}) {
  const root = join(scratch(), 'root');
  const at = (path) => join(root, path);
  fs.mkdirSync(root);
  for (const [path, content] of Object.entries<any>(files)) {
    fs.mkdirSync(dirname(at(path)), { recursive: true });
    fs.writeFileSync(at(path), content);
  }
  const controller = new AbortController();
  const progress: string[] = [];
  const context: any = { signal: controller.signal, emit: (chunk) => progress.push(chunk) };
  const tools: any = Object.fromEntries(
    workspaceTools({ root, ...options }).map((tool) => [
      tool.name,
      async (input = {}) => tool.execute(tool.schema.parse(input), context),
    ]),
  );
  return { ...tools, root, at, controller, progress, text: (path) => fs.readFileSync(at(path), 'utf8') };
}
