// What one step asks of Temporal and of a Postgres store.
import { query, startPostgres } from '../test/support/postgres-server.mjs';
import { newTask, startLonghaul, temporal } from './rig.mjs';

const STEPS = 100;
const postgres = await startPostgres();
const side = await startLonghaul('named', { store: postgres.url });
const counters = async () =>
  (await query(postgres.url, "SELECT txid_current() AS writes, pg_current_wal_lsn() - '0/0' AS log"))[0];

for (const tool of ['read', 'readLocally']) {
  const [task, before] = [newTask({ steps: STEPS, tool }), await counters()];
  await side.run(task);
  const after = await counters();
  const workflow = temporal.workflow.getHandle(task.id);
  const [{ events }, { historySize }] = [await workflow.fetchHistory(), await workflow.describe()];
  const count = (kind) => events.filter((event) => event[`${kind}EventAttributes`]).length;
  const totals = {
    activities: count('activityTaskScheduled'),
    localActivities: count('markerRecorded'),
    workflowTasks: count('workflowTaskScheduled'),
    historyEvents: events.length,
    historyBytes: historySize,
    storeTransactions: after.writes - before.writes,
    storeLogBytes: after.log - before.log,
  };
  console.log(tool, Object.fromEntries(Object.entries(totals).map(([name, total]) => [name, total / STEPS])));
}
await postgres.destroy();
process.exit();
