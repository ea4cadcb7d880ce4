import { spawnSync } from 'node:child_process';
import * as fs from 'node:fs';
import { afterEach, expect, test, vi } from 'vitest';
import { startProgram, until } from '../support/harness.js';
import { workspace } from './workspace-fixture.js';

afterEach(() => vi.unstubAllEnvs());

// With job control on, the second child leaves the process group.
const TREE = 'sleep 60 & a=$!; set -m; sleep 60 & echo $$ $a $! > draft; mv draft pids; echo started; wait';
const isAlive = (pid) => /^\s*[^Z\s]/.test(spawnSync('ps', ['-o', 'stat=', '-p', pid]).stdout.toString());
const survivors = (w) => w.text('pids').trim().split(' ').filter(isAlive);

test('returns the exit code and both streams in order, with no input', async () => {
  const w = workspace({ a: 'one\n' });
  expect(await w.shell({ command: 'cat; cat a; echo two >&2; wait; exit 3' })).toBe('Exit code: 3\none\ntwo\n');
  expect(w.progress.join('')).toBe('one\ntwo\n');
});

test('passes on only the allowed and the given variables', async () => {
  for (const name of ['ANTHROPIC_API_KEY', 'LONGHAUL_ENCRYPTION_KEY', 'TEMPORAL_API_KEY']) vi.stubEnv(name, 'leaked');
  const result = await workspace({}, { env: { GIVEN: 'yes' } }).shell({ command: 'env' });
  expect(result).toContain('GIVEN=yes');
  expect(result).toContain(`PATH=${process.env.PATH}`);
  expect(result).not.toContain('leaked');
});

test('a background child ends with the command', async () => {
  const w = workspace();
  expect(await w.shell({ command: 'sleep 60 & echo $! > pids' })).toBe('Exit code: 0\n');
  await until(() => !survivors(w).length);
});

test('a cancel ends the process tree', async () => {
  const w = workspace();
  const running = w.shell({ command: TREE });
  await until(() => w.progress.length);
  expect(survivors(w)).toHaveLength(3);
  w.controller.abort(new Error('cancelled'));
  await expect(running).rejects.toThrow('cancelled');
  await until(() => !survivors(w).length);
});

test('a timeout ends the process tree and keeps the output so far', async () => {
  const w = workspace({}, { shell: { timeout: '1s' } });
  expect(await w.shell({ command: TREE })).toMatch(/^Timed out after 1000 ms.*\nstarted\n/);
  await until(() => !survivors(w).length);
});

test('the process tree ends when its host is killed', async () => {
  const w = workspace();
  startProgram(`
      import { workspaceTools } from 'longhaul';
      const context = { signal: new AbortController().signal, emit: () => process.kill(process.pid, 'SIGKILL') };
      await workspaceTools({ root: ${JSON.stringify(w.root)} }).at(-1).execute({ command: ${JSON.stringify(TREE)} }, context);
    `);
  await until(() => fs.existsSync(w.at('pids')) && !survivors(w).length);
});

test('a long output is shortened, and saved up to a cap where read finds it', async () => {
  const w = workspace();
  const result = await w.shell({ command: 'seq 1000000' });
  expect(result.length).toBeLessThan(30_400);
  expect(w.progress.join('').length).toBeLessThan(30_100);
  expect(result).toMatch(/\n1000000\n$/);
  const [, path, offset] = /path="(.+)" and offset=(\d+)/.exec(result)!;
  expect(result).toContain(`\n${Number(offset) - 1}\n`);
  expect(await w.read({ path, offset: Number(offset) })).toMatch(new RegExp(`^${offset}\t${offset}\n`));
  expect(w.text(path)).toHaveLength(5_000_000);
});
