import { randomUUID } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join, resolve } from 'node:path';
import { startModelServer } from 'longhaul/testing';
import { expect, onTestFinished, test } from 'vitest';
import { call, gate, scratch, startNode } from '../support/harness.js';

const longhaul = (args, env = {}) =>
  startNode(
    [resolve('dist/cli/main.js'), ...args],
    { ANTHROPIC_API_KEY: '', ANTHROPIC_BASE_URL: '', ...env },
    { cwd: scratch() },
  );

async function model(script, provider = 'anthropic') {
  const server = await startModelServer(script);
  onTestFinished(() => server.close());
  return { server, flags: ['--model', `${provider}/org/some-model`, '--base-url', server.url] };
}

test('run streams the answer, shows tool calls and prints no escape codes', async () => {
  const held = gate();
  const { flags } = await model(
    [call('search', { q: 'x' }), { text: ['Hello', ' \u001b[2Jthere'], wait: held.opened }],
    'openai-compatible',
  );
  const run = longhaul(['run', 'hi', ...flags]);
  await run.printed('there');
  held.open();
  expect(await run.exited).toMatchObject({
    code: 0,
    stdout: 'Hello [2Jthere\n',
    stderr: expect.stringContaining('search'),
  });
});

test('Ctrl-C leaves the session resumable, and --session continues it', { tags: ['slow'] }, async () => {
  const { flags, server } = await model([{ text: 'half', stall: true }, 'whole', 'again']);
  const session = [...flags, '--session', randomUUID()];
  const first = longhaul(['run', 'one', ...session]);
  await first.printed('half');
  expect(await first.kill('SIGINT')).toMatchObject({
    code: 130,
    stderr: expect.stringContaining(`longhaul run --session ${session.at(-1)}`),
  });
  expect((await longhaul(['run', ...session.slice(-2)]).exited).stdout).toBe('whole\n');
  await longhaul(['run', 'two', ...session]).exited;
  expect(server.requests[2].messages).toHaveLength(3);
});

test('run says at once what it is waiting for', async () => {
  const { flags } = await model([{ error: { status: 529, message: 'Overloaded', retryAfterMs: 90_000 } }]);
  await longhaul(['run', 'hi', ...flags]).printed(/Overloaded.*Trying again in (9\d|10[0-5]) s/);
});

async function freePort() {
  const server = createServer();
  await new Promise((done) => server.listen(0, '127.0.0.1', done));
  const { port } = server.address();
  await new Promise((done) => server.close(done));
  return port;
}

test.each([
  ['a missing key', 'ANTHROPIC_API_KEY', async () => ({})],
  ['an unreachable cluster', 'TEMPORAL_ADDRESS', async () => ({ TEMPORAL_ADDRESS: `127.0.0.1:${await freePort()}` })],
  [
    'a missing binary',
    'LONGHAUL_TEMPORAL_BIN',
    async () => ({ TEMPORAL_ADDRESS: '', LONGHAUL_HOME: scratch(), LONGHAUL_TEMPORAL_BIN: '/no/temporal' }),
  ],
  [
    'an unwritable folder',
    'LONGHAUL_HOME',
    async () => {
      const file = join(scratch(), 'file');
      writeFileSync(file, '');
      return { TEMPORAL_ADDRESS: '', LONGHAUL_HOME: join(file, 'home') };
    },
  ],
])('%s gives one line that names %s', async (_fault, fix, env) => {
  const { code, stderr } = await longhaul(['run', 'hi', '--model', 'anthropic/m'], await env()).exited;
  expect([code, stderr.trim().split('\n')]).toEqual([1, [expect.stringContaining(fix)]]);
});

test('ui serves a finished run', { tags: ['slow'] }, async () => {
  const env = { TEMPORAL_ADDRESS: '', LONGHAUL_HOME: scratch() };
  const { flags } = await model(['done']);
  await longhaul(['run', 'hi', ...flags, '--session', 'finished'], env).exited;
  const ui = longhaul(['ui'], env);
  await ui.printed('Ctrl-C');
  const [url] = /http:\S+/.exec(ui.output.stdout);
  const described = await (await fetch(`${url}/api/v1/namespaces/default/workflows/finished`)).json();
  expect(described.workflowExecutionInfo.type.name).toBe('agentSession');
  expect((await ui.kill('SIGINT')).code).toBe(0);
});
