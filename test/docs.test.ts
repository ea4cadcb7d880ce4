import { randomUUID } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';
import { startModelServer } from 'longhaul/testing';
import { expect, onTestFinished, test } from 'vitest';
import { scratch, startProgram, temporal } from './support/harness.js';

// A ```js block is a whole program. Fragments and signatures use ```ts.
const pages = [
  'README.md',
  'CHANGELOG.md',
  ...readdirSync('docs')
    .filter((name) => name.endsWith('.md'))
    .map((name) => `docs/${name}`),
];
const examples = pages.flatMap((page) =>
  [...readFileSync(page, 'utf8').matchAll(/^```js\n(.*?)^```/gms)].map(([, source], index) => [
    page,
    index + 1,
    source,
  ]),
);

test.each(examples)('%s, example %i, runs and exits', { tags: ['slow'] }, async (_page, _number, source) => {
  const server = await startModelServer(() => 'OK');
  const taskQueue = randomUUID();
  onTestFinished(async () => {
    await server.close();
    // Examples name their sessions, and the next one may use the same name.
    for (const [, id] of source.matchAll(/(?:sessionId: |session\()'(.*?)'/g))
      await temporal.workflow
        .getHandle(id)
        .terminate()
        .catch(() => {});
  });
  const models = {
    ANTHROPIC_BASE_URL: server.url,
    ANTHROPIC_API_KEY: 'test',
    OPENAI_BASE_URL: server.url,
    OPENAI_API_KEY: 'test',
  };
  const program = startProgram(source, { ...models, LONGHAUL_HOME: scratch(), LONGHAUL_TASK_QUEUE: taskQueue });
  expect(await program.exited).toMatchObject({ code: 0, stderr: '' });
  expect(server.rejections).toEqual([]);
});

test.each(pages)('%s links only to files that exist', (page) => {
  for (const [, target] of readFileSync(page, 'utf8').matchAll(/\]\((?!https?:)([^)#]+)/g)) {
    expect(() => readFileSync(new URL(target, new URL(`../${page}`, import.meta.url)))).not.toThrow();
  }
});
