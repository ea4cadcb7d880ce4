// `npm start`: runs agent.js, kills it in mid-sentence, runs it again and checks the payments.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Transcript } from 'longhaul/events';

const invoices = { Acme: 120, Globex: 450, Initech: 75 };
const folder = mkdtempSync(join(tmpdir(), 'longhaul-demo-'));
mkdirSync(join(folder, 'invoices'));
for (const [supplier, amount] of Object.entries(invoices)) {
  writeFileSync(join(folder, 'invoices', `${supplier}.json`), JSON.stringify({ supplier, amount }));
}

async function runAgent(killAfterText) {
  const env = { ...process.env, LONGHAUL_HOME: join(folder, '.longhaul'), LONGHAUL_STORE: '', TEMPORAL_ADDRESS: '' };
  const child = fork(new URL('agent.js', import.meta.url), { cwd: folder, env });
  console.log(`\nProcess ${child.pid} starts.`);
  const transcript = new Transcript();
  child.on('message', (event) => {
    transcript.apply(event);
    const part = transcript.getTurn(event.turnId)?.parts.find(({ id }) => id === event.partId);
    if (event.type === 'part:start' && event.part.type === 'text') process.stdout.write('  ');
    if (event.type === 'text:delta') process.stdout.write(event.delta);
    if (event.type === 'part:end') console.log();
    if (event.type === 'action:running') console.log(`    → ${part.detail.name} ${JSON.stringify(event.parameters)}`);
    if (event.type === 'step:reset')
      console.log('  (It finds the unfinished turn, and asks only for the reply that was cut.)');
    if (killAfterText && part?.text?.includes(killAfterText)) child.kill('SIGKILL');
  });
  const [code, signal] = await once(child, 'close');
  if (signal) console.log(`\nProcess ${child.pid} was killed with ${signal}, in mid-stream.`);
  else if (code) throw new Error('The agent failed.');
}

try {
  console.log(
    'An agent pays three invoices. The tools, the Temporal server and the crash are real; the model is scripted.',
  );
  console.log('The first run on a machine installs the Temporal server.');
  await runAgent('Next is Initech');
  await runAgent();

  const payments = readFileSync(join(folder, 'payments.log'), 'utf8').trim().split('\n');
  const expected = Object.entries(invoices).map((invoice) => invoice.join(' '));
  console.log(`\npayments.log: ${payments.join(', ')}`);
  if (payments.join() !== expected.join()) throw new Error('An invoice was not paid exactly once.');
  console.log('The job finished, and no finished tool call was repeated.');
  console.log(
    '\nWith a real model:\n  ANTHROPIC_API_KEY=… npx longhaul run "Explain durable execution" --model anthropic/claude-sonnet-5-5',
  );
} finally {
  rmSync(folder, { recursive: true, force: true });
}
