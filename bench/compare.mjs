// Longhaul against Temporal's own agent plugins. The sides take turns within each round, in rotating order.
import { writeFileSync } from 'node:fs';
import { startPostgres } from '../test/support/postgres-server.mjs';
import { now } from './model.mjs';
import { bounds, chart, median, quantile, table } from './report.mjs';
import { model, newTask, startBare, startLonghaul, startPeer, temporal } from './rig.mjs';

const ROUNDS = Number(process.env.ROUNDS ?? 5);
const TOKENS = 100;

const postgres = await startPostgres();
const startBoth = async (options) => ({
  inline: await startLonghaul('inline', options),
  named: await startLonghaul('named', options),
});
const peers = { 'ai-sdk': await startPeer('ai-sdk'), 'openai-agents': await startPeer('openai-agents') };
const [ours, onPostgres] = [await startBoth(), await startBoth({ store: postgres.url })];
const [bare, tuned] = [await startBare(), await startPeer('openai-agents', 'tuned')];

let requests = 0;
model.on('request', () => requests++);

async function time(side, fields, sessions = 1) {
  const tasks = Array.from({ length: sessions }, () => newTask(fields));
  const [began, before] = [now(), requests];
  await Promise.all(tasks.map(side.run));
  const ms = now() - began;
  if (requests - before !== sessions * (fields.steps + 1))
    throw new Error('A side did not take the steps it was given');
  return { ms, id: tasks[0].id };
}

async function historyMegabytes(id) {
  let { runId } = await temporal.workflow.getHandle(id).describe();
  let bytes = 0;
  while (runId) {
    const run = temporal.workflow.getHandle(id, runId);
    bytes += (await run.describe()).historySize;
    const firstPage = { namespace: 'default', execution: { workflowId: id, runId }, maximumPageSize: 1 };
    const { history } = await temporal.workflowService.getWorkflowExecutionHistory(firstPage);
    runId = history.events[0].workflowExecutionStartedEventAttributes.continuedExecutionRunId;
  }
  return bytes / 1e6;
}

async function stream(side, tokens) {
  const task = newTask({ tokens });
  const began = now();
  const running = side.run(task);
  const arrivals = [];
  for await (const text of side.tokens(task.id)) {
    for (const sentAt of text.trim().split(' ')) arrivals.push({ delay: now() - Number(sentAt), since: now() - began });
    if (arrivals.length >= tokens) break;
  }
  await running;
  return arrivals;
}

const steps = (count, tool) => async (side) => {
  const { ms, id } = await time(side, { steps: count, tool });
  return { step: ms / count, history: await historyMegabytes(id) };
};
async function delays(side) {
  const all = (await stream(side, TOKENS)).map(({ delay }) => delay);
  return { p50: median(all), p99: quantile(all, 0.99) };
}
async function firstToken(side) {
  const times = [];
  while (times.length < 3) times.push((await stream(side, 10))[0].since);
  return { ms: median(times) };
}
const throughput = async (side) => ({ rate: 500_000 / (await time(side, { steps: 10 }, 50)).ms });

// Each trial: what is run, on which sides. The rows for a local tool and for Postgres reuse the peers' plain figures.
const all = { ...peers, ...ours };
const TRIALS = {
  short: [steps(20), { ...all, bare, tuned }],
  shortLocal: [steps(20, 'readLocally'), { ...ours, bare }],
  long: [steps(100), { ...all, bare, tuned }],
  longLocal: [steps(100, 'readLocally'), { ...ours, bare }],
  busy: [throughput, { ...all, bare, tuned }],
  delay: [delays, all],
  delayPostgres: [delays, onPostgres],
  first: [firstToken, all],
};

// Untimed, so that V8 has compiled each side's code.
for (const side of [...Object.values(all), bare, tuned]) await throughput(side);
for (const side of [...Object.values(all), ...Object.values(onPostgres)]) await stream(side, 20);
const results = [];
for (let round = 0; round < ROUNDS; round++) {
  for (const [trial, [measure, sides]] of Object.entries(TRIALS)) {
    const names = Object.keys(sides);
    for (const side of names.map((_, place) => names[(place + round) % names.length]))
      results.push({ trial, side, ...(await measure(sides[side])) });
  }
  console.error(`Round ${round + 1} of ${ROUNDS} is done.`);
}

const column = (trial, figure, sides) =>
  Object.fromEntries(
    Object.keys(sides).map((side) => [
      side,
      results.filter((result) => result.trial === trial && result.side === side).map((result) => result[figure]),
    ]),
  );
const row = (name, target, figure, trial, peerTrial = trial) => ({
  name,
  target,
  higherIsBetter: figure === 'rate',
  ours: column(trial, figure, ours),
  peers: column(peerTrial, figure, peers),
  ...(['step', 'rate'].includes(figure) && {
    floor: column(trial, figure, { bare }).bare,
    tuned: column(peerTrial, figure, { tuned }).tuned,
  }),
});
const rows = [
  row('ms per step, 100 steps', 2, 'step', 'long'),
  row('ms per step, 100 steps, local tool', 3, 'step', 'longLocal', 'long'),
  row('ms per step, 20 steps', 1.3, 'step', 'short'),
  row('ms per step, 20 steps, local tool', 2, 'step', 'shortLocal', 'short'),
  row('Steps per second, 50 sessions of 10', 2, 'rate', 'busy'),
  row('History MB after 100 steps', 15, 'history', 'long'),
  row('Token delay ms, p50, SQLite', 8, 'p50', 'delay'),
  row('Token delay ms, p99, SQLite', 8, 'p99', 'delay'),
  row('Token delay ms, p50, Postgres', 8, 'p50', 'delayPostgres', 'delay'),
  row('Token delay ms, p99, Postgres', 8, 'p99', 'delayPostgres', 'delay'),
  row('Send to first token ms', 3, 'ms', 'first'),
];
console.log(`${table(rows)}\n\n${bounds(rows)}\n`);
writeFileSync(new URL('../docs/images/bench.svg', import.meta.url), chart(rows));
await postgres.destroy();
process.exit();
