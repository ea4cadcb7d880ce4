// Usage: node growth.mjs [named|inline]
// Whether a step costs as much time and storage late in a very long turn as early in it.
import { markdown, short } from './report.mjs';
import { model, newTask } from './rig.mjs';
import { startLonghaul } from './sides.mjs';
import { sqliteBytes } from './store-size.mjs';

/** Long enough to hold several compactions and rollovers. */
const WINDOW = 500;
const STARTS = [100, 5000, 10_000];
const MAX_GROWTH = 1.2;

const side = await startLonghaul(process.argv[2] === 'inline' ? 'inline' : 'named');
// A cold worker would make the early steps look slow.
await side.run(newTask({ agent: 'compacting', steps: WINDOW }));

const task = newTask({ agent: 'compacting', tool: 'readNoise', steps: STARTS.at(-1) + WINDOW });
const marks = [];
model.on('request', ({ id, step, at }) => {
  const isEdge = STARTS.some((start) => step === start || step === start + WINDOW);
  if (id === task.id && isEdge) marks[step] ??= { ms: at, bytes: sqliteBytes(side.settings.store) };
});
await side.run(task);

const lines = Object.entries({ ms: 'ms a step', bytes: 'Store bytes a step' }).map(([figure, name]) => {
  const values = STARTS.map((start) => (marks[start + WINDOW][figure] - marks[start][figure]) / WINDOW);
  const isMet = Math.max(...values) <= values[0] * MAX_GROWTH;
  return [name, ...values.map(short), `within ${MAX_GROWTH}×, ${isMet ? 'met' : '**missed**'}`];
});
console.log(markdown([`Over ${WINDOW} steps from step`, ...STARTS, 'Target'], lines));
process.exit();
