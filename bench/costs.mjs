// What one step asks of Temporal and of a Postgres store, when the model answers at once and when it streams for 8 s.
import { query } from '../test/support/postgres-server.mjs';
import { markdown, short } from './report.mjs';
import { OURS, startSide } from './sides.mjs';
import { countActions } from './trials/actions.mjs';
import { timeTurns } from './trials/steps.mjs';

const TASKS = { instant: { steps: 100 }, streaming: { steps: 4, stepTokens: 400 } };

async function storeCounters({ database, proxy }) {
  // Only transactions that write are given an id. Unlike `txid_current()`, this reads the next one without taking it.
  const [{ writes, log }] = await query(
    database,
    "SELECT pg_snapshot_xmax(pg_current_snapshot())::text AS writes, pg_current_wal_lsn() - '0/0' AS log",
  );
  return { 'Store write transactions': writes, 'Postgres round trips': proxy.roundTrips, 'Postgres log bytes': log };
}

async function historyCounters(side, id) {
  const workflow = side.temporal.workflow.getHandle(id);
  const [{ events }, { historySize }] = await Promise.all([workflow.fetchHistory(), workflow.describe()]);
  if (events[0].workflowExecutionStartedEventAttributes.continuedExecutionRunId)
    throw new Error('The turn took more than one run of its workflow. Count fewer steps.');
  const count = (kind) => events.filter((event) => event[`${kind}EventAttributes`]).length;
  return {
    Activities: count('activityTaskScheduled'),
    'Local activities': events.filter((event) => /local_activity/.test(event.markerRecordedEventAttributes?.markerName))
      .length,
    'Workflow tasks': count('workflowTaskScheduled'),
    'History events': events.length,
    'History bytes': historySize,
  };
}

async function costsOfStep(side, task) {
  const { total, result } = await countActions(side, async () => {
    const before = await storeCounters(side);
    const { id } = await timeTurns(side, task);
    const added = Object.entries(await storeCounters(side)).map(([name, count]) => [name, count - before[name]]);
    return { id, store: Object.fromEntries(added) };
  });
  const totals = { 'Billed actions': total, ...(await historyCounters(side, result.id)), ...result.store };
  return Object.fromEntries(Object.entries(totals).map(([name, count]) => [name, short(count / task.steps)]));
}

const columns = {};
// Postgres counts for all its databases at once, so only one side may run at a time.
for (const name of OURS) {
  const side = await startSide(name, 'proxied');
  await timeTurns(side, { steps: 1 });
  for (const [kind, task] of Object.entries(TASKS)) columns[`${name}, ${kind}`] = await costsOfStep(side, task);
  side.kill();
}
const figures = Object.values(columns);
const lines = Object.keys(figures[0]).map((name) => [name, ...figures.map((column) => column[name])]);
console.log(markdown(['For each step', ...Object.keys(columns)], lines));
process.exit();
