// Usage: node recovery.mjs [steps]
// What has no peer: cancelling, a worker's death early and late in a turn, and the cost of a step as the turn grows.
import { statSync } from 'node:fs';
import Sqlite from '../node_modules/libsql/index.js';
import { now } from './model.mjs';
import { median, spread } from './report.mjs';
import { model, newTask, next, startLonghaul, temporal } from './rig.mjs';

const LONG = Number(process.argv[2] ?? 10_000);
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

const task = newTask({ steps: LONG, tokens: ENDLESS });
const database = new Sqlite(settings.store);
const marks = [];
model.on('request', ({ id, step }) => {
  if (id !== task.id || marks[step]) return;
  if (step % WINDOW === 0) database.exec('PRAGMA wal_checkpoint(PASSIVE)');
  marks[step] = { at: now(), bytes: step % WINDOW || statSync(settings.store).size };
});
console.log(`Worker killed at step ${LONG} to next token: ${Math.round(await killAt(task))} ms`);
for (const end of [WINDOW, Math.round(LONG / 2 / WINDOW) * WINDOW, LONG]) {
  const [first, last] = [marks[end - WINDOW], marks[end]];
  const typical = median(
    marks.slice(end - WINDOW, end).map(({ at }, index) => marks[end - WINDOW + index + 1].at - at),
  );
  const mean = (last.at - first.at) / WINDOW;
  console.log(
    `Steps ${end - WINDOW} to ${end}: mean ${mean.toFixed(1)} ms, median ${typical.toFixed(1)} ms, ${Math.round((last.bytes - first.bytes) / WINDOW)} store bytes a step`,
  );
}
process.exit();
