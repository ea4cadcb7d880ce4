// Usage: [SIDES=named] [LATE_STEP=5000] node recovery.mjs
// What has no peer: cancelling, and a worker's death early and late in a turn.
import { now } from './clock.mjs';
import { markdown, spread } from './report.mjs';
import { model, newTask, next } from './rig.mjs';
import { OURS, startLonghaul } from './sides.mjs';
import { median } from './statistics.mjs';

const ENDLESS = 100_000;
const LATE_STEP = Number(process.env.LATE_STEP ?? 5000);

/** Starts a turn whose last reply never ends, and resolves when the model is asked for that reply. */
async function startEndless(side, steps) {
  const task = newTask({ agent: 'compacting', steps, tokens: ENDLESS });
  const asked = next(model, 'request', ({ id, step }) => id === task.id && step === steps);
  // The turn ends only by being cancelled, so a run that ends sooner has failed.
  const running = side.run(task);
  await Promise.race([asked, running]);
  return { task, ended: running.catch(() => {}) };
}

/** When the first token arrives of those that the model sends after `time`. */
async function tokenAfter({ client }, id, time) {
  const { nextOffset } = (await (await client.backend.store()).session(id)) ?? {};
  for await (const event of client.session(id).events({ from: nextOffset }))
    if (event.type === 'text:delta' && Number(event.delta.trim().split(' ').at(-1)) > time) return now();
}

/** Resolves to the time at which the model's socket closed. */
async function cancelAndWait(id, cancel) {
  const closed = next(model, 'close', (response) => response.id === id);
  await cancel(id);
  return (await closed).at;
}

async function timeCancel(side, cancel) {
  const { task, ended } = await startEndless(side, 0);
  await tokenAfter(side, task.id, 0);
  const began = now();
  const closed = await cancelAndWait(task.id, cancel);
  await ended;
  return closed - began;
}

/** Kills the worker in mid-stream while another stands by, which becomes the side's worker. */
async function timeKill(side, kind, steps) {
  const { task } = await startEndless(side, steps);
  const standby = await startLonghaul(kind, side.settings);
  await tokenAfter(side, task.id, now());
  side.kill();
  const killed = now();
  Object.assign(side, standby);
  const [arrived] = await Promise.all([
    // The dying worker may still pass on a token or two.
    tokenAfter(side, task.id, killed + 100),
    kind === 'inline' && side.call('resume', task),
  ]);
  await cancelAndWait(task.id, (id) => side.client.session(id).cancel());
  return arrived - killed;
}

const MEASURES = [
  {
    name: 'Cancel to socket closed, by the client',
    atMost: 150,
    runs: 9,
    time: (side) => timeCancel(side, (id) => side.client.session(id).cancel()),
  },
  {
    name: 'Cancel to socket closed, by a bare signal',
    atMost: 150,
    runs: 9,
    time: (side) => timeCancel(side, (id) => side.temporal.workflow.getHandle(id).signal('cancel')),
  },
  {
    name: 'Worker killed at step 20 to next token',
    atMost: 6000,
    runs: 3,
    time: (side, kind) => timeKill(side, kind, 20),
  },
  {
    name: `Worker killed at step ${LATE_STEP.toLocaleString('en')} to next token`,
    atMost: 6000,
    runs: 1,
    time: (side, kind) => timeKill(side, kind, LATE_STEP),
  },
];

const kinds = OURS.filter((kind) => process.env.SIDES?.split(',').includes(kind) ?? true);
const sides = await Promise.all(kinds.map((kind) => startLonghaul(kind)));
const lines = [];
for (const { name, atMost, runs, time } of MEASURES) {
  const times = kinds.map(() => []);
  for (let run = 0; run < runs; run++)
    for (const [place, kind] of kinds.entries()) times[place].push(await time(sides[place], kind));
  const verdicts = times.map((values) => `${spread(values)}, ${median(values) <= atMost ? 'met' : '**missed**'}`);
  lines.push([name, `at most ${atMost}`, ...verdicts]);
  console.error(`${Math.round(process.uptime())} s: ${name}`);
}
console.log(markdown(['ms', 'Target', ...kinds], lines));
process.exit();
