// Installs the package as users do, from a tarball and from git, and runs the README's program on each given Node.
import assert from 'node:assert/strict';
import { execFile, execFileSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { startModelServer } from 'longhaul/testing';

const nodes = process.argv.length > 2 ? process.argv.slice(2) : [process.execPath];
const [, program] = /```js\n(.*?)```/s.exec(readFileSync('README.md', 'utf8'));
const root = mkdtempSync(join(tmpdir(), 'longhaul-install-'));
const npm = (cwd, ...args) => execFileSync('npm', [...args, '--silent'], { cwd, encoding: 'utf8' }).trim();
const server = await startModelServer(({ messages }) =>
  messages.length === 1 ? { toolCalls: [{ name: 'lookup', input: { id: '4711' } }] } : 'It is paid.',
);

try {
  const tarball = join(root, npm('.', 'pack', '--ignore-scripts', '--pack-destination', root).split('\n').at(-1));
  for (const [name, source] of Object.entries({ tarball, git: `git+file://${process.cwd()}` })) {
    const cwd = join(root, name);
    mkdirSync(cwd);
    writeFileSync(join(cwd, 'package.json'), '{ "type": "module" }');
    writeFileSync(join(cwd, 'agent.js'), program);
    npm(cwd, 'install', source, 'zod');
    for (const node of nodes) {
      rmSync(join(cwd, '.longhaul'), { recursive: true, force: true });
      const env = { ...process.env, ANTHROPIC_BASE_URL: server.url, ANTHROPIC_API_KEY: 'test' };
      const started = performance.now();
      const running = promisify(execFile)(node, ['agent.js'], { cwd, env, timeout: 120_000 });
      const firstToken = new Promise((resolve) => running.child.stdout.once('data', () => resolve(performance.now())));
      const { stdout, stderr } = await running;
      assert.equal(stderr, '');
      assert.match(stdout, /^It is paid\.\nCost: \$0\.\d{4}\n$/);
      const version = execFileSync(node, ['--version'], { encoding: 'utf8' }).trim();
      console.log(`${name}, Node ${version}: first token after ${Math.round((await firstToken) - started)} ms`);
    }
    assert.match(execFileSync('npx', ['longhaul', '--help'], { cwd, encoding: 'utf8' }), /Usage: longhaul/);
  }
} finally {
  await server.close();
  rmSync(root, { recursive: true, force: true });
}
