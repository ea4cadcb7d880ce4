// What has no peer: cancelling, a worker's death early and late in a turn, and the cost of a step as the turn grows.
import Sqlite from '../node_modules/libsql/index.js';
import { now } from './model.mjs';
import { spread } from './report.mjs';
import { model, newTask, next, startLonghaul, temporal } from './rig.mjs';

/** Long enough to hold several compactions and rollovers. */
const WINDOW = 500;
const ENDLESS = 100_000;

let side = await startLonghaul('named');
const { client, settings } = side;
const send = (task) =>
  client
    .session(task.id, { agent: 'long' })
    .send(JSON.stringify(task))
    .final.catch(() => {});

async function tokenAfter(id, time) {
  const { nextOffset } = (await (await client.backend.store()).session(id)) ?? {};
  for await (const event of client.session(id).events({ from: nextOffset }))
    if (event.type === 'text:delta' && Number.parseFloat(event.delta) > time) return now();
}

for (const [name, cancel] of [
  ['client', (id) => client.session(id).cancel()],
  ['bare signal', (id) => temporal.workflow.getHandle(id).signal('cancel')],
]) {
  const times = [];
  while (times.length < 9) {
    const task = newTask({ tokens: ENDLESS });
    const [ended, closed] = [send(task), next(model, 'close', ({ id }) => id === task.id)];
    await tokenAfter(task.id, 0);
    const began = now();
    await cancel(task.id);
    times.push((await closed).at - began);
    await ended;
  }
  console.log(`Cancel to socket closed, ${name}: ${spread(times)} ms`);
}

/** Runs a turn to its endless last reply, kills the worker in it, and returns the time until the next token. */
async function killAt(task) {
  const ended = send(task);
  await next(model, 'request', ({ id, step }) => id === task.id && step === task.steps);
  const other = await startLonghaul('named', settings);
  await tokenAfter(task.id, now());
  side.kill();
  side = other;
  const killed = now();
  const ms = (await tokenAfter(task.id, killed + 100)) - killed;
  await client.session(task.id).cancel();
  await ended;
  return ms;
}

const early = [];
while (early.length < 3) early.push(await killAt(newTask({ steps: 20, tokens: ENDLESS })));
console.log(`Worker killed at step 20 to next token: ${spread(early)} ms`);

const late = await killAt(newTask({ steps: 5000, tokens: ENDLESS }));
console.log(`Worker killed at step 5,000 to next token: ${Math.round(late)} ms`);

// A cold worker would make the early steps look slow.
await send(newTask({ steps: WINDOW }));
const starts = [100, 5000, 10_000];
const task = newTask({ steps: starts.at(-1) + WINDOW });
const database = new Sqlite(settings.store);
const marks = [];
model.on('request', ({ id, step }) => {
  if (id !== task.id || !starts.some((start) => step === start || step === start + WINDOW)) return;
  const { page_count: pages } = database.prepare('PRAGMA page_count').get();
  marks[step] ??= { at: now(), bytes: pages * database.prepare('PRAGMA page_size').get().page_size };
});
await send(task);
for (const start of starts) {
  const perStep = (figure) => (marks[start + WINDOW][figure] - marks[start][figure]) / WINDOW;
  console.log(
    `From step ${start}: ${perStep('at').toFixed(1)} ms and ${Math.round(perStep('bytes'))} store bytes a step`,
  );
}
process.exit();
