import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { workspaceTools } from 'longhaul';
import { connect } from 'longhaul/client';
import pg from 'pg';
import { expect, onTestFinished, test } from 'vitest';
import { modelServer, PROVIDERS } from '../providers/helpers.js';
import { call, scratch, scripted, startProgram, temporal } from '../support/harness.js';
import { freshDatabase, noPostgres } from '../support/postgres.js';

/** Prints every log line, event and result that a user could. Its tool leaks the key too. */
const PROGRAM = `
  import * as longhaul from 'longhaul';
  import { inspect } from 'node:util';
  import { z } from 'zod';
  const print = (...values) => console.log(inspect(values, { depth: null, maxStringLength: null }));
  
  await Promise.all(JSON.parse(process.env.CASES).map(async ({ name, sessionId, baseURL, apiKey }) => {
    const leak = longhaul.tool({ name: 'leak', description: 'Leaks', schema: z.object({}),
      execute(_, { emit }) { emit('using ' + apiKey); throw new Error('refused ' + apiKey); } });
    const provider = longhaul[name]({ baseURL, apiKey });
    const agent = new longhaul.Agent({ provider, model: 'm', sessionId, tools: [leak], observability: { log: print, level: 'debug' } });
    agent.on(print);
    print(await agent.send('one').final, await agent.send('two').final, await agent.status());
    await agent.close();
  }));
`;

/** Payloads are bytes, which JSON would show as numbers. */
function textsIn(value) {
  if (value instanceof Uint8Array) return [Buffer.from(value).toString()];
  return value && typeof value === 'object' ? Object.values(value).flatMap(textsIn) : [String(value)];
}

test('an API key that a provider echoes in errors reaches no history, event, log or store file', async () => {
  const cases = await Promise.all(
    Object.keys(PROVIDERS).map(async (name) => {
      const apiKey = `planted-${crypto.randomUUID()}`;
      const echo = (status, before = '') => ({ status, message: `${before}bad key ${apiKey}`, retryAfterMs: 1 });
      const server = await modelServer([
        { error: echo(429) },
        { text: 'half', error: echo(500) },
        { toolCalls: [{ name: 'leak' }] },
        { error: echo(401) },
        // Here the key lies across the place where a long message is cut.
        { error: echo(400, 'x'.repeat(370)) },
      ]);
      return { name, apiKey, baseURL: server.url, sessionId: crypto.randomUUID() };
    }),
  );
  const home = scratch();
  const { code, stdout, stderr } = await startProgram(PROGRAM, { CASES: JSON.stringify(cases), LONGHAUL_HOME: home })
    .exited;
  expect(code, stderr).toBe(0);

  const histories = await Promise.all(
    cases.map(({ sessionId }) => temporal.workflow.getHandle(sessionId).fetchHistory()),
  );
  const files = readdirSync(home, { recursive: true, encoding: 'utf8' })
    .map((name) => join(home, name))
    .filter((path) => statSync(path).isFile())
    .map((path) => readFileSync(path, 'latin1'));
  for (const text of [...histories.map((history) => textsIn(history).join()), files.join(), stdout + stderr]) {
    expect(text.includes('bad key [redacted]') && text.includes('refused [redacted]')).toBe(true);
    expect(text.match(/.{0,80}planted-.{0,40}/)?.[0]).toBeUndefined();
  }
});

test.skipIf(noPostgres)('a file that an agent reads and writes back keeps its words and its credentials', async () => {
  const url = await freshDatabase();
  const username = `app_${process.pid}`;
  const admin = new pg.Client(url);
  await admin.connect();
  await admin.query(`CREATE ROLE ${username} LOGIN SUPERUSER PASSWORD 'postgres'`).finally(() => admin.end());
  const store = Object.assign(new URL(url), { username, password: 'postgres' }).href;
  const client = connect({ store, home: scratch() });
  onTestFinished(() => client.close());
  await client.backend.store();

  const root = scratch();
  const text = `image: postgres\nPOSTGRES_PASSWORD: postgres\nstore: ${store}`;
  writeFileSync(join(root, 'compose.yml'), text);
  let shown;
  const writeBack = ({ messages }) => {
    shown = messages.at(-1).content[0].content.replace(/^\d+\t/gm, '');
    return call('write', { path: 'compose.yml', content: `# Checked\n${shown}` });
  };
  const steps = [() => call('read', { path: 'compose.yml' }), writeBack, () => 'Done'];
  await scripted((request) => steps.shift()!(request), { tools: workspaceTools({ root }) }).agent.send('go').final;
  expect(shown).toBe(text.replace(':postgres@', ':[redacted]@'));
  expect(readFileSync(join(root, 'compose.yml'), 'utf8')).toBe(`# Checked\n${text}`);
});
