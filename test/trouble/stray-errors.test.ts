import { expect, test } from 'vitest';
import { deployment, errorOf, resultsOf, startProgram } from '../support/harness.js';

/** A worker in a process of its own. A message names the tool to call. */
async function startCarelessWorker({ home, taskQueue }) {
  const worker = startProgram(
    `import { setTimeout as sleep } from 'node:timers/promises';
     import { startWorker, tool } from 'longhaul';
     import { scriptedProvider } from 'longhaul/testing';
     import { z } from 'zod';
     const released = new Promise((resolve) => process.once('SIGUSR2', resolve));
     const work = {
       bystander: () => (console.log('waiting'), released.then(() => 'Worked.')),
       rejects: () => (void Promise.reject(new Error('Forgot to await.')), sleep(60_000)),
       throwsInTimer: () => (setTimeout(() => { throw new Error('Forgot to catch.'); }), sleep(60_000)),
       leavesOneBehind: () => (void sleep(50).then(() => { throw new Error('Too late.'); }), 'Worked.'),
     };
     const tools = Object.entries(work).map(([name, execute]) =>
       tool({ name, description: '', schema: z.object({}), idempotent: true, execute }));
     const provider = scriptedProvider(({ messages }) =>
       messages.length === 1 ? { toolCalls: [{ name: messages[0].content }] } : 'Done.');
     await startWorker({ agents: { a: { provider, model: 'm', tools } } });
     process.once('SIGHUP', () => void Promise.reject(new Error('No tool did this.')));
     console.log('ready');`,
    { LONGHAUL_HOME: home, LONGHAUL_TASK_QUEUE: taskQueue },
  );
  await worker.printed('ready');
  return worker;
}

test("an error that a tool leaves unhandled fails that call alone, and the program's own still ends it", async () => {
  const { client, options } = deployment();
  const worker = await startCarelessWorker(options);
  async function resultOf(name) {
    const session = client.session(`${options.taskQueue}-${name}`, { agent: 'a' });
    await session.send(name).final;
    return resultsOf((await session.snapshot()).messages)[0];
  }
  const bystander = resultOf('bystander');
  await worker.printed('waiting');

  expect(errorOf(await resultOf('rejects')).message).toMatch(/Forgot to await.*may or may not have taken effect/);
  expect(errorOf(await resultOf('throwsInTimer')).message).toContain('Forgot to catch.');
  expect((await resultOf('leavesOneBehind')).content).toBe('Worked.');
  await worker.printed(/leavesOneBehind.* left an error unhandled: Too late/);
  worker.child.kill('SIGUSR2');
  expect((await bystander).content).toBe('Worked.');

  expect(await worker.kill('SIGHUP')).toMatchObject({ code: 1, stderr: expect.stringContaining('No tool did this.') });
});
