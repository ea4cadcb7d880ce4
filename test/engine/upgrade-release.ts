import { execFile, spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync, symlinkSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

/** Release 0.1.0. */
const COMMIT = '14c3e80';

export const REPOSITORY = fileURLToPath(new URL('../..', import.meta.url));
const CACHE = join(REPOSITORY, '.cache');
const BUILT = join(CACHE, COMMIT);
const given = process.env.LONGHAUL_TEST_RELEASE;

const run = (command, args, cwd) => promisify(execFile)(command, args, { cwd });
const gitHasCommit = () => spawnSync('git', ['cat-file', '-e', `${COMMIT}^{commit}`], { cwd: REPOSITORY }).status === 0;

/** Why the release cannot be had, if it cannot. */
export const releaseProblem =
  given || existsSync(BUILT) || gitHasCommit()
    ? undefined
    : `Git lacks the commit ${COMMIT}. Fetch it, or set LONGHAUL_TEST_RELEASE to a built checkout of it.`;

/** The folder of the built release. */
export async function findRelease(): Promise<string> {
  if (given) return resolve(given);
  if (existsSync(BUILT)) return BUILT;
  mkdirSync(CACHE, { recursive: true });
  // In a folder of its own, so that a build that is cut short is not taken for a whole one.
  const folder = mkdtempSync(join(CACHE, 'building-'));
  try {
    await run('git', ['archive', '--output', join(folder, 'release.tar'), COMMIT], REPOSITORY);
    await run('tar', ['-xf', 'release.tar'], folder);
    symlinkSync(join(REPOSITORY, 'node_modules'), join(folder, 'node_modules'), 'junction');
    await run('npm', ['run', 'build'], folder);
    if (!existsSync(BUILT)) renameSync(folder, BUILT);
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
  return BUILT;
}
