// From no process at all, not even the embedded server, to the answer to a send in a session that has many steps.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { freePort } from '../test/support/postgres-server.mjs';
import { atBothSizes, markdown } from './report.mjs';

const url = (relative) => JSON.stringify(new URL(relative, import.meta.url));
const main = fileURLToPath(new URL('../dist/cli/main.js', import.meta.url));
const folder = mkdtempSync(join(tmpdir(), 'longhaul-cold-'));
const port = await freePort();
const agents = `import { plain } from ${url('sides/wide-agents.mjs')};`;
writeFileSync(join(folder, 'longhaul.config.mjs'), `${agents} export default { agents: { plain } };`);

const running = new Map();
function start(...args) {
  const env = { ...process.env, TEMPORAL_ADDRESS: '', LONGHAUL_HOME: '', LONGHAUL_STORE: '', LONGHAUL_TOKEN: 'bench' };
  const child = spawn(process.execPath, args, { cwd: folder, env, stdio: ['ignore', 'pipe', 'ignore'] });
  running.set(child, once(child, 'close'));
  return child;
}
/** Lets each process end as it would by itself, or on Ctrl-C if it serves. */
async function stopAll() {
  for (const [child, closed] of running) {
    if (child.spawnargs.some((word) => ['worker', 'dev'].includes(word))) child.kill();
    await closed;
  }
  running.clear();
}
async function printed(child, pattern) {
  let text = '';
  for await (const chunk of child.stdout.iterator({ destroyOnReturn: false }))
    if (pattern.test((text += chunk))) return;
  assert.fail(`${child.spawnargs.join(' ')} printed: ${text}`);
}
const program = (source) => printed(start('--input-type=module', '-e', source), /Done/);
const answer = (session, message) => `console.log((await ${session}.send('${message}').final).response);`;

const INTERFACES = {
  Library: (id, message) =>
    program(`${agents} import { Agent } from ${url('../dist/index.js')};
      ${answer(`new Agent({ ...plain, sessionId: '${id}' })`, message)}`),
  Client(id, message) {
    const answered = program(`import { connect } from ${url('../dist/client/index.js')};
      ${answer(`connect().session('${id}', { agent: 'plain' })`, message)}`);
    start(main, 'worker');
    return answered;
  },
  CLI: (id, message) => printed(start(main, 'run', message, '--session', id), /Done/),
  async HTTP(id, message) {
    await printed(start(main, 'dev', '--port', `${port}`), /Gateway/);
    const body = JSON.stringify({ agent: 'plain', message, wait: true });
    const request = { method: 'POST', headers: { authorization: 'Bearer bench' }, body };
    assert.match(await (await fetch(`http://127.0.0.1:${port}/v1/sessions/${id}/messages`, request)).text(), /Done/);
  },
};

const cells = ['Cold start, 50 and 500 steps'];
for (const [name, send] of Object.entries(INTERFACES)) {
  for (const steps of [50, 500]) await send(`${name}-${steps}`, `read ${steps}`).then(stopAll);
  cells.push(await atBothSizes(50, (steps) => stopAll().then(() => () => send(`${name}-${steps}`, 'none 0'))));
  await stopAll();
}
console.log(markdown(['ms', ...Object.keys(INTERFACES)], [cells]));
rmSync(folder, { recursive: true });
