import { execFile } from 'node:child_process';
import { existsSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { scratch, startNode, until } from '../support/harness.js';

const run = promisify(execFile);

const CONFIG = `
  import { existsSync, writeFileSync } from 'node:fs';
  import { setTimeout as sleep } from 'node:timers/promises';
  import { defineConfig, tool } from 'longhaul';
  import { scriptedProvider } from 'longhaul/testing';
  import { z } from 'zod';
  const hold = tool({ name: 'hold', description: 'Waits for a file', schema: z.object({ name: z.string() }),
    async execute({ name }) {
      writeFileSync(name + '.started', '');
      while (!existsSync(name + '.go')) await sleep(20);
      writeFileSync(name + '.done', '');
      return 'held';
    } });
  const provider = scriptedProvider(({ messages }) => {
    const name = /hold (\\w+)/.exec(messages.at(-1).role === 'user' ? JSON.stringify(messages.at(-1).content) : '')?.[1];
    return name ? { toolCalls: [{ name: 'hold', input: { name } }] } : 'Hi there';
  });
  const compaction = { compact: async () => ({ messages: [{ role: 'user', content: 'In short' }] }) };
  export default defineConfig({ taskQueue: 'from-config', agents: { helper: { provider, model: 'scripted', tools: [hold], compaction } } });`;

function project() {
  const cwd = scratch();
  writeFileSync(join(cwd, 'longhaul.config.ts'), CONFIG);
  const unset = { TEMPORAL_ADDRESS: '', LONGHAUL_HOME: '', LONGHAUL_TASK_QUEUE: '', LONGHAUL_TOKEN: '' };
  const longhaul = (args, env = {}) => startNode([resolve('dist/cli/main.js'), ...args], { ...unset, ...env }, { cwd });
  const started = async (command, env?) => {
    const process = longhaul([command, '--port', '0'], env);
    await process.printed(/^curl .*\n/m);
    return { ...process, url: /Gateway: +(\S+)/.exec(process.output.stdout)![1] };
  };
  return { cwd, longhaul, started };
}

const curlWith =
  (url, token) =>
  async (path, ...args) =>
    (await run('curl', ['-sS', '--noproxy', '*', '-H', `Authorization: Bearer ${token}`, url + path, ...args])).stdout;

test(
  'curl alone starts, stops, clears, compacts and snapshots a session of longhaul dev, and SIGTERM drains',
  { tags: ['slow'] },
  async () => {
    const { cwd, longhaul, started } = project();
    const dev = await started('dev');
    const tokenFile = join(cwd, '.longhaul', 'token');
    const token = readFileSync(tokenFile, 'utf8').trim();
    expect(statSync(tokenFile).mode & 0o077).toBe(0);
    expect(dev.url).toMatch(/^http:\/\/127\.0\.0\.1:/);
    expect(dev.output.stdout).not.toContain(token);

    const printed = /^curl .*/m.exec(dev.output.stdout)![0];
    const first = await run('sh', ['-c', printed], { env: { ...process.env, no_proxy: '*' } });
    expect(JSON.parse(first.stdout)).toMatchObject({ ok: true, response: 'Hi there' });

    const curl = curlWith(`${dev.url}/v1/sessions/demo`, token);
    const json = async (path, ...args) => JSON.parse(await curl(path, ...args));
    await json('/messages', '-d', '{"message":"hold a","id":"held"}');
    await json('/messages', '-d', '{"message":"never run","id":"dropped"}');
    await until(() => existsSync(join(cwd, 'a.started')));
    expect(await json('/status')).toMatchObject({ state: 'running', queued: 1 });
    expect(await json('/clear', '-X', 'POST')).toEqual({ cleared: 1 });
    expect(await json('/stop', '-X', 'POST')).toEqual({ stopped: true });
    writeFileSync(join(cwd, 'a.go'), '');
    expect(await json('/messages/held?wait=true')).toMatchObject({ ok: true, stopReason: 'stopped' });
    expect(await json('/messages/dropped')).toMatchObject({ ok: false, error: { kind: 'abort', code: 'cleared' } });
    expect((await json('/snapshot')).messages).toHaveLength(5);
    expect(await json('/compact', '-X', 'POST')).toEqual({ compacted: true });
    expect((await json('/snapshot')).messages).toMatchObject([{ content: 'In short' }]);
    expect(await curl('/events?follow=false')).toMatch(/^id: 0\ndata: .*"turn:user"/m);

    writeFileSync(join(cwd, 'large.json'), JSON.stringify({ message: 'x'.repeat(9 * 2 ** 20) }));
    for (const headers of [[], ['-H', 'Transfer-Encoding: chunked']]) {
      const { error } = await json('/messages', '--data-binary', `@${join(cwd, 'large.json')}`, ...headers);
      expect(error.code).toBe('BODY_TOO_LARGE');
    }

    const { port } = new URL(dev.url);
    expect(await longhaul(['serve', '--port', port]).exited).toMatchObject({
      code: 1,
      stderr: `longhaul: Port ${port} on 127.0.0.1 is in use. Choose another with --port.\n`,
    });

    const following = await fetch(`${dev.url}/v1/sessions/demo/events`, {
      headers: { authorization: `Bearer ${token}` },
    });
    await json('/messages', '-d', '{"message":"hold b"}');
    await until(() => existsSync(join(cwd, 'b.started')));
    const exited = dev.kill('SIGTERM');
    expect(await following.text()).toContain('hold b');
    writeFileSync(join(cwd, 'b.go'), '');
    expect((await exited).code).toBe(0);
    expect(existsSync(join(cwd, 'b.done'))).toBe(true);
  },
);

test(
  "longhaul serve starts the embedded server, and queues on the config's task queue for a later worker",
  { tags: ['slow'] },
  async () => {
    const { cwd, longhaul, started } = project();
    const serve = await started('serve', { LONGHAUL_TOKEN: 'given-token' });
    const curl = curlWith(serve.url, 'given-token');
    expect(JSON.parse(await curl('/readyz'))).toEqual({ ok: true });
    await curl('/v1/sessions/s/messages', '-d', '{"agent":"helper","message":"Hello","id":"one"}');
    const worker = longhaul(['worker']);
    await worker.printed('Worker ready on task queue "from-config"');
    expect(JSON.parse(await curl('/v1/sessions/s/messages/one?wait=true'))).toMatchObject({ response: 'Hi there' });
    expect(existsSync(join(cwd, '.longhaul', 'token'))).toBe(false);
    expect((await worker.kill('SIGTERM')).code).toBe(0);
    expect((await serve.kill('SIGTERM')).code).toBe(0);
  },
);
