import { cpSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { expect, test } from 'vitest';
import { scratch, startNode } from '../support/harness.js';

const PROGRAM = `
  import { Agent } from 'longhaul';
  import { scriptedProvider } from 'longhaul/testing';
  const agent = (sessionId) => new Agent({ provider: scriptedProvider(['hello']), model: 'm', sessionId });
  const looping = agent('looping-' + process.pid);
  looping.send('go').final.catch(() => {});
  process.once('warning', async ({ message }) => {
    console.log(message);
    console.log((await agent().send('go').final).response);
    await looping.delete();
  });
`;

test('a bug that makes one workflow loop for ever does not end the other sessions of its worker', async () => {
  const copy = scratch();
  for (const name of ['dist', 'package.json']) cpSync(name, join(copy, name), { recursive: true });
  symlinkSync(resolve('node_modules'), join(copy, 'node_modules'));
  const bundle = join(copy, 'dist/workflow-bundle.js');
  const loop = `while (globalThis.__TEMPORAL_ACTIVATOR__.info.workflowId.startsWith('looping'));`;
  writeFileSync(bundle, readFileSync(bundle, 'utf8').replace('function startSession(start) {', `$& ${loop}`));
  writeFileSync(join(copy, 'program.js'), PROGRAM);
  const { output } = startNode([join(copy, 'program.js')]);
  await expect.poll(() => output.stdout, { timeout: 50_000 }).toMatch(/has not answered for 10 s\nhello\n/);
});
