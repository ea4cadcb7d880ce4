import { spawn } from 'node:child_process';
import { once } from 'node:events';
import type { Socket } from 'node:net';
import { z } from 'zod';
import { tool } from '../tool.js';
import { Folder } from './folder.js';
import { refuseOverwritingCommand } from './hidden-text.js';
import { Output } from './output.js';

const INHERITED = /^(PATH|HOME|USER|LOGNAME|SHELL|TMPDIR|TZ|LANG|LC_(ALL|COLLATE|CTYPE|MESSAGES|NUMERIC|TIME))$/;
const GRACE_MS = 2000;
const LONGEST_TIMER_MS = 2 ** 31 - 1;

/**
 * Runs "$1" beside a watcher that waits for the end of descriptor 3. That comes when we close it and also when we die,
 * even of SIGKILL. The watcher then kills the descendants that left the process group, and the group.
 */
const LAUNCHER = `
( (
  trap '' HUP INT TERM
  read -r _ <&3
  PATH=$PATH:/usr/bin:/bin
  kill -s KILL $(ps -A -o pid= -o ppid= -o pgid= | awk -v group=$$ '
    { parent[$1] = $2; if ($3 == group) ours[$1] = 1 }
    END { do { more = 0; for (p in parent) if (!(p in ours) && (parent[p] in ours)) { ours[p] = more = 1; print p } } while (more) }')
  kill -s KILL 0
) >/dev/null 2>&1 & )
exec "$(command -v bash || echo /bin/sh)" -c -- "$1" 2>&1 3<&-
`;

export const shellTool = (root: string, env: Record<string, string>, timeoutMs: number) =>
  tool({
    name: 'shell',
    description: `Runs a command with bash (or sh if there is none) in the workspace folder, and returns its exit code and output. Each call is a new shell with no input. It is stopped after ${timeoutMs / 1000} seconds, and background processes end when the command does.`,
    schema: z.object({ command: z.string().min(1).max(100_000) }),
    // Later than our own timer, which can still return the output so far.
    timeout: timeoutMs + 30_000,
    async execute({ command }, context) {
      const { signal } = context;
      const folder = await Folder.at(root);
      await refuseOverwritingCommand(folder, command);
      const output = new Output((chunk) => context.emit(chunk));
      const inherited = Object.entries(process.env).filter(([name]) => INHERITED.test(name));
      const environment = { ...Object.fromEntries(inherited), ...env };
      const ending = await run(command, { cwd: folder.root, env: environment, timeoutMs, signal, output });
      signal.throwIfAborted();
      return `${ending}\n${await output.present(folder, signal)}`;
    },
  });

interface RunOptions {
  cwd: string;
  env: NodeJS.ProcessEnv;
  timeoutMs: number;
  signal: AbortSignal;
  output: Output;
}

/** Says how the command ended, once its processes are gone. */
async function run(command: string, { cwd, env, timeoutMs, signal, output }: RunOptions): Promise<string> {
  signal.throwIfAborted();
  const child = spawn('/bin/sh', ['-c', LAUNCHER, 'sh', command], {
    cwd,
    env,
    detached: true,
    stdio: ['ignore', 'pipe', 'ignore', 'pipe'],
  });
  await once(child, 'spawn');
  const stdout = child.stdout!.setEncoding('utf8').on('data', (text: string) => output.add(text));
  const lifeline = (child.stdio[3] as Socket).on('error', () => {}).resume();

  let grace: NodeJS.Timeout | undefined;
  const stop = () => {
    lifeline.end();
    // The command may have stopped the watcher, and a daemon may hold the output open for ever.
    grace ??= setTimeout(() => {
      try {
        process.kill(-child.pid!, 'SIGKILL');
      } catch {
        // The group is gone already.
      }
      stdout.destroy();
      lifeline.destroy();
    }, GRACE_MS);
  };
  let timedOut = false;
  const timer = setTimeout(
    () => {
      timedOut = !grace;
      stop();
    },
    Math.min(timeoutMs, LONGEST_TIMER_MS),
  );
  child.once('exit', stop);
  signal.addEventListener('abort', stop);
  if (signal.aborted) stop();
  try {
    const [code, killedBy] = (await once(child, 'close')) as [number | null, string | null];
    if (timedOut) return `Timed out after ${timeoutMs} ms, and was killed.`;
    return killedBy ? `Killed by ${killedBy}.` : `Exit code: ${code}`;
  } finally {
    clearTimeout(timer);
    clearTimeout(grace);
    signal.removeEventListener('abort', stop);
  }
}
