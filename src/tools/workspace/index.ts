import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { toMilliseconds, type Duration } from '../../core/duration.js';
import { LonghaulError } from '../../core/errors.js';
import { refuseUnknownOptions } from '../../core/options.js';
import type { Tool, ToolContext } from '../tool.js';
import { listTool, searchTool } from './find.js';
import { readTool } from './read.js';
import { shellTool } from './shell.js';
import { editTool, writeTool } from './write.js';

export interface ShellOptions {
  /** The default is `true`: a command can do whatever the user can, also outside `root`. */
  needsApproval?: boolean | ((input: { command: string }, context: ToolContext) => boolean);
  /** For one command. The default is 10 minutes. */
  timeout?: Duration;
}

export interface WorkspaceOptions {
  /** The folder that the file tools are confined to and commands start in. It is created on first use. */
  root: string | URL;
  /** `false` leaves the shell tool out. */
  shell?: boolean | ShellOptions;
  /** Added to the few variables that commands inherit. */
  env?: Record<string, string>;
}

/** The tools `read`, `write`, `edit`, `list`, `search` and `shell`, for one folder. */
export function workspaceTools(options: WorkspaceOptions): Tool[] {
  refuseUnknownOptions('workspaceTools()', options, ['root', 'shell', 'env']);
  const { root: given, shell = true, env = {} } = { ...options };
  const path = given instanceof URL ? fileURLToPath(given) : given;
  if (typeof path !== 'string' || !path) {
    throw new LonghaulError('INVALID_OPTION', 'workspaceTools needs "root", the path of a folder, such as ".".');
  }
  const root = resolve(path);
  const tools: Tool[] = [readTool, writeTool, editTool, listTool, searchTool].map((create) => create(root));
  if (shell) {
    if (process.platform === 'win32') {
      throw new LonghaulError('INVALID_OPTION', 'The shell tool needs a POSIX system. Use WSL, or set "shell: false".');
    }
    const shellOptions = shell === true ? {} : shell;
    refuseUnknownOptions('workspaceTools(): "shell"', shellOptions, ['needsApproval', 'timeout']);
    const { needsApproval = true, timeout = '10m' } = shellOptions;
    tools.push({ ...shellTool(root, env, toMilliseconds(timeout, 'The timeout of the shell tool')), needsApproval });
  }
  return tools.map((definition) => ({ ...definition, pinned: true, workspace: true }));
}
