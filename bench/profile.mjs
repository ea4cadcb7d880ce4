// Usage: node profile.mjs [inline|named] [read|readLocally]
// Where the processor time of a step goes, by process and thread. It reads /proc, so it needs Linux.
import { readdirSync, readFileSync } from 'node:fs';
import { now } from './model.mjs';
import { newTask, serverPid, startLonghaul } from './rig.mjs';

const [kind = 'named', tool = 'read'] = process.argv.slice(2);
const [TURNS, STEPS] = [3, 100];
const side = await startLonghaul(kind);

function usage() {
  const total = {};
  for (const [owner, pid] of Object.entries({ server: serverPid, model: process.pid, worker: side.pid })) {
    for (const thread of readdirSync(`/proc/${pid}/task`)) {
      const read = (file) => readFileSync(`/proc/${pid}/task/${thread}/${file}`, 'utf8').trim();
      const name = owner === 'worker' ? `worker: ${read('comm')}` : owner;
      total[name] = (total[name] ?? 0) + Number.parseInt(read('schedstat')) / 1e6;
    }
  }
  return { elapsed: now(), ...total };
}

await side.run(newTask({ steps: STEPS, tool }));
const before = usage();
for (let turn = 0; turn < TURNS; turn++) await side.run(newTask({ steps: STEPS, tool }));
for (const [name, ms] of Object.entries(usage())) {
  const perStep = (ms - (before[name] ?? 0)) / (TURNS * STEPS);
  if (perStep >= 0.1) console.log(`${name}: ${perStep.toFixed(1)} ms a step`);
}
process.exit();
