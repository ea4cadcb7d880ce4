// Usage: node profile.mjs [side] [long|busy|streams] [sessions that stream]
// Where the processor time goes, by process and thread. It reads /proc, so it needs Linux.
import { readdirSync, readFileSync } from 'node:fs';
import { now } from './clock.mjs';
import { markdown, short } from './report.mjs';
import { serverPid } from './rig.mjs';
import { SIDE_NAMES, startSide } from './sides.mjs';
import { timeTurns } from './trials/steps.mjs';
import { crowdOf } from './trials/streams.mjs';

async function turns(side, steps, sessions) {
  const repeats = 3;
  await timeTurns(side, { steps }, sessions);
  async function work() {
    for (let repeat = 0; repeat < repeats; repeat++) await timeTurns(side, { steps }, sessions);
    return repeats * sessions * steps;
  }
  return { unit: 'ms a step', work };
}

async function streams(side, sessions) {
  const crowd = crowdOf(side);
  if (!(await crowd.grow(sessions))) throw new Error(`Not all of the ${sessions} streams began`);
  async function work() {
    const began = now();
    console.log(`p99 token delay: ${short(await crowd.p99(5000))} ms\n`);
    return (now() - began) / 1000;
  }
  return { unit: `ms a second, ${sessions} streams`, work };
}

/** Each warms the side up, and returns the `work` to profile, which resolves to the number of units that it did. */
const CASES = { long: (side) => turns(side, 100, 1), busy: (side) => turns(side, 10, 50), streams };

const [name = 'named', caseName = 'long', sessions = '500'] = process.argv.slice(2);
if (!SIDE_NAMES.includes(name) || !CASES[caseName]) {
  console.error(`Usage: node profile.mjs [${SIDE_NAMES.join('|')}] [${Object.keys(CASES).join('|')}] [sessions]`);
  process.exit(2);
}
const side = await startSide(name);

function usage() {
  const total = {};
  for (const [owner, pid] of Object.entries({
    Temporal: serverPid,
    'model and reader': process.pid,
    worker: side.pid,
  })) {
    for (const thread of readdirSync(`/proc/${pid}/task`)) {
      const read = (file) => readFileSync(`/proc/${pid}/task/${thread}/${file}`, 'utf8').trim();
      const part = owner === 'worker' ? `worker: ${read('comm')}` : owner;
      total[part] = (total[part] ?? 0) + Number.parseInt(read('schedstat')) / 1e6;
    }
  }
  return { elapsed: now(), ...total };
}

const { unit, work } = await CASES[caseName](side, Number(sessions));
const before = usage();
const units = await work();
const parts = Object.entries(usage()).map(([part, ms]) => [part, short((ms - (before[part] ?? 0)) / units)]);
const visible = parts.filter(([, ms]) => ms >= 0.05);
console.log(markdown([name, unit], visible));
process.exit();
