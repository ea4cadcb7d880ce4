import { randomUUID } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { startModelServer } from 'longhaul/testing';
import { expect, onTestFinished, test } from 'vitest';
import { call, errorOf, gate, resultsOf, scratch, scripted, startProgram, until } from '../support/harness.js';

/** A user's program whose tools write their side effects to a file. With HANG set they never return. */
const PROGRAM = `
  import { appendFileSync } from 'node:fs';
  import { Agent, anthropic, tool } from 'longhaul';
  import { z } from 'zod';
  const { URL, SESSION, EFFECTS, HANG, LABEL = '' } = process.env;
  const effect = (name, options) => tool({ name, description: name, schema: z.object({}), ...options,
    execute(_, { idempotencyKey }) {
      appendFileSync(EFFECTS, name + LABEL + ' ' + idempotencyKey + '\\n');
      return HANG ? new Promise(() => {}) : 'ok';
    } });
  const agent = new Agent({ provider: anthropic({ baseURL: URL, apiKey: 'k' }), model: 'm', sessionId: SESSION,
    tools: [effect('email'), effect('upsert', { idempotent: true })] });
  agent.on((event) => event.type === 'text:delta' && process.stdout.write(event.delta));
  const result = await agent.send('go', { id: 'job' }).final;
  console.log(' => ' + result.response);
`;

async function job(script, env = {}) {
  const server = await startModelServer(script);
  onTestFinished(() => server.close());
  const [SESSION, EFFECTS] = [randomUUID(), join(scratch(), 'effects')];
  const effects = () => (existsSync(EFFECTS) ? readFileSync(EFFECTS, 'utf8').trim().split('\n').sort() : []);
  const start = (more = {}) => startProgram(PROGRAM, { URL: server.url, SESSION, EFFECTS, ...env, ...more });
  return { server, sessionId: SESSION, effects, start };
}

test(
  'a program killed in mid-stream carries on, repeats no call and exits by itself in silence',
  { tags: ['slow'] },
  async () => {
    const { start, effects, server } = await job([call('email'), { text: 'half', stall: true }, 'whole']);
    const first = start();
    await first.printed('half');
    await first.kill();
    expect(await start().exited).toEqual({ code: 0, stdout: 'whole => whole\n', stderr: '' });
    expect([effects().length, server.rejections]).toEqual([1, []]);
    expect((await start().exited).stdout).toBe(' => whole\n');
  },
);

test(
  'after a kill in mid-tool, only the idempotent tool runs again, with the same key',
  { tags: ['slow'] },
  async () => {
    const { start, effects, server } = await job([{ toolCalls: [{ name: 'email' }, { name: 'upsert' }] }, 'done']);
    const first = start({ HANG: '1' });
    await until(() => effects().length === 2);
    const [email, upsert] = effects();
    await first.kill();
    expect((await start().exited).code).toBe(0);
    expect(effects()).toEqual([email, upsert, upsert]);
    const results = resultsOf(server.requests[1].messages);
    expect([errorOf(results[0]).type, results[1].content]).toEqual(['outcome_unknown', 'ok']);
  },
);

test('nothing acknowledged is lost when the embedded server is killed too', { tags: ['slow'] }, async () => {
  const home = scratch();
  const { start, effects } = await job([call('email'), { text: 'half', stall: true }, 'whole'], {
    TEMPORAL_ADDRESS: '',
    LONGHAUL_HOME: home,
  });
  const first = start();
  await first.printed('half');
  await first.kill();
  process.kill(JSON.parse(readFileSync(join(home, 'server.json'), 'utf8')).pid, 'SIGKILL');
  expect(await start().exited).toEqual({ code: 0, stdout: 'whole => whole\n', stderr: '' });
  expect(effects()).toHaveLength(1);
});

test('a reader in another process gets tokens while they stream', async () => {
  const held = gate();
  const { start, sessionId } = await job([{ text: ['one ', 'two'], wait: held.opened }]);
  const program = start();
  let text = '';
  for await (const event of scripted([], { sessionId }).agent.events()) {
    if (event.type === 'text:delta') text += event.delta;
    if (text === 'one two') held.open();
    if (event.type === 'turn:end') break;
  }
  expect([text, (await program.exited).code]).toEqual(['one two', 0]);
});

test("two programs in one data folder never get each other's calls", { tags: ['slow'] }, async () => {
  const env = { TEMPORAL_ADDRESS: '', LONGHAUL_HOME: scratch() };
  const script = ({ messages }) => (messages.length < 20 ? call('email') : 'done');
  const jobs = await Promise.all(['-a', '-b'].map((LABEL) => job(script, { ...env, LABEL })));
  const exits = await Promise.all(jobs.map(({ start }) => start().exited));
  expect(exits.map(({ code, stderr }) => [code, stderr])).toEqual([
    [0, ''],
    [0, ''],
  ]);
  expect(jobs.map(({ effects }) => effects().map((line) => line.split(' ')[0]))).toEqual([
    Array(10).fill('email-a'),
    Array(10).fill('email-b'),
  ]);
});

test('resume() moves an unfinished turn to this process', async () => {
  const { start, sessionId } = await job([{ text: 'half', stall: true }]);
  const program = start();
  await program.printed('half');
  const handles = await scripted(['taken over'], { sessionId }).agent.resume();
  expect(handles.map(({ id }) => id)).toEqual(['job']);
  expect((await handles[0].final).response).toBe('taken over');
  expect((await program.exited).stdout).toBe('halftaken over => taken over\n');
});

test(
  'a session returns to the process that waits on it when the one that took it dies',
  { tags: ['slow'] },
  async () => {
    const { start, sessionId } = await job([{ text: 'half', stall: true }]);
    const { agent, seen } = scripted([{ text: 'first', stall: true }, 'back here'], { sessionId });
    const { final } = agent.send('go', { id: 'job' });
    await seen('text:delta');
    const thief = start();
    await thief.printed('half');
    await thief.kill();
    expect((await final).response).toBe('back here');
  },
);

test('a session of another store is refused, not waited for', { tags: ['slow'] }, async () => {
  const { start } = await job(['done']);
  await start().exited;
  expect((await start({ LONGHAUL_HOME: scratch() }).exited).stderr).toMatch(/(is running with|uses) a different store/);
});
