import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { startModelServer } from 'longhaul/testing';
import { expect, onTestFinished, test } from 'vitest';
import { call, resultsOf, scratch, startNode } from '../support/harness.js';

/** An empty folder with the embedded server, as a new user has it. */
async function project(script) {
  const server = await startModelServer(script);
  const cwd = scratch();
  const env = {
    TEMPORAL_ADDRESS: '',
    LONGHAUL_HOME: '',
    LONGHAUL_TASK_QUEUE: '',
    ANTHROPIC_API_KEY: undefined,
    ANTHROPIC_BASE_URL: undefined,
  };
  const start = (...args) => startNode([resolve('dist/cli/main.js'), ...args], env, { cwd });
  const longhaul = (...args) => start(...args).exited;
  writeFileSync(
    join(cwd, '.env'),
    `\uFEFFANTHROPIC_BASE_URL=${server.url}\r\n# A note\rANTHROPIC_API_KEY="from-the-file"\r\n`,
  );
  onTestFinished(async () => {
    await longhaul('down');
    await server.close();
  });
  return {
    cwd,
    server,
    start,
    longhaul,
    json: async (...args) => JSON.parse((await longhaul(...args, '--json')).stdout),
  };
}

test(
  'a detached job survives the death of every process, is approved from elsewhere, and shows its result and cost',
  { tags: ['slow'], timeout: 120_000 },
  async () => {
    const steps = [
      call('write', { path: 'notes.txt', content: 'draft' }),
      call('researcher', { task: 'Check' }),
      call('shell', { command: 'echo $ANTHROPIC_API_KEY ran >> log.txt' }),
      'All done.',
    ];
    const { cwd, longhaul, json, server } = await project(({ messages, system }) =>
      system ? (steps[resultsOf(messages).length] ?? 'More.') : 'Checked.',
    );
    await longhaul('init', '--model', 'anthropic/claude-sonnet-4-5');
    const id = (await longhaul('run', 'Do the job', '--detach')).stdout.trim();
    await expect
      .poll(() => json('sessions', '--state', 'waiting'))
      .toMatchObject([{ sessionId: id, pendingApprovals: [{ tool: 'shell' }] }]);

    const home = join(cwd, '.longhaul');
    const pids = [
      ...readdirSync(join(home, 'hosts')).map((name) => parseInt(name)),
      JSON.parse(readFileSync(join(home, 'server.json'), 'utf8')).pid,
    ];
    for (const pid of pids) process.kill(pid, 'SIGKILL');
    expect((await longhaul('show', id)).stdout).toContain(`longhaul approve ${id}`);
    expect(await longhaul('send', id, 'Hello?')).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('No worker is running'),
    });

    await longhaul('run', '--session', id, '--detach');
    expect(await longhaul('approve', id)).toEqual({ code: 0, stdout: 'Approved: shell\n', stderr: '' });
    expect((await longhaul('watch', id)).stdout).toContain('All done.');
    expect((await longhaul('show', id)).stdout).toMatch(
      /← researcher Checked\..*All done\..*idle, 8 messages, .* \$0\.\d+/s,
    );
    expect(['notes.txt', 'log.txt'].map((name) => readFileSync(join(cwd, name), 'utf8'))).toEqual(['draft', 'ran\n']);
    expect(server.requests[0].headers.authorization).toBe('Bearer from-the-file');

    const schedule = (await longhaul('schedule', 'Report', '--every', '1d')).stdout.trim();
    expect((await longhaul('schedule', '--delete', schedule)).code).toBe(0);
    expect((await longhaul('doctor')).stdout).toContain('running on task queue "longhaul"; background hosts: 1');
    expect([(await longhaul('down')).stderr, readdirSync(join(home, 'hosts'))]).toEqual([
      expect.stringContaining('Stopped 1'),
      [],
    ]);
  },
);

test(
  'a session with no config is detached, steered, stopped, forked, exported, imported, chatted with and deleted',
  { tags: ['slow'], timeout: 120_000 },
  async () => {
    const script = ({ messages }) =>
      messages.at(-1).content === 'Wait' || messages.at(-1).content === 'Wait more'
        ? call('sleep', { seconds: 9999 })
        : `${messages.length} messages`;
    const { cwd, longhaul, start, json, server } = await project(script);
    await longhaul('run', 'Wait', '-m', 'anthropic/m', '-w', '.', '-s', 'job', '-d');
    await longhaul('steer', 'job', 'Wait more');
    await longhaul('send', 'job', 'Dropped', '--detach');
    expect([(await longhaul('clear', 'job')).stdout, (await longhaul('stop', 'job')).code]).toEqual([
      'Cleared 1 from the queue.\n',
      0,
    ]);
    await expect.poll(async () => (await json('show', 'job')).state).toBe('idle');

    await longhaul('fork', 'job', 'copy', '--at', '1');
    writeFileSync(
      join(cwd, 'saved.json'),
      `\uFEFF${(await longhaul('snapshot', 'job')).stdout.replaceAll('\n', '\r\n')}`,
    );
    await longhaul('snapshot', 'imported', '--import', 'saved.json');
    expect((await json('sessions')).map(({ sessionId, messages }) => `${sessionId} ${messages}`)).toEqual([
      'imported 6',
      'copy 1',
      'job 6',
    ]);

    const piped = start('run', 'Read this', '-s', 'copy', '-f', 'saved.json', '--json');
    piped.child.stdin.end('from the pipe');
    expect(JSON.parse((await piped.exited).stdout)).toMatchObject({
      sessionId: 'copy',
      ok: true,
      response: '2 messages',
    });
    expect(server.requests.at(-1).rawBody).toMatch(/Read this\\n\\nfrom the pipe.*saved\.json/);
    const chat = start('chat', '-s', 'copy');
    chat.child.stdin.end('one\ntwo\n');
    expect((await chat.exited).stdout).toBe('4 messages\n6 messages\n');
    await longhaul('delete', 'copy');
    expect(await longhaul('show', 'copy')).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('There is no session'),
    });
  },
);
