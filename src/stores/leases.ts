// A process that runs activities holds one lease, and counts it up. Nobody compares clocks: a lease has lapsed when
// another process, whose own renewals went through, has seen its count stand still.
import { all, first, run, type Sql } from './sql.js';

export interface LeaseRow {
  /** The identity of the process's Temporal workers. */
  process: string;
  /** The task queue that only this process polls. */
  queue: string;
  renewals: number;
}

/** Returns the leases of all the other processes. */
export function* renewLease(process: string, queue: string): Sql<LeaseRow[]> {
  const sql = 'INSERT INTO leases VALUES (?, ?, 0) ON CONFLICT (process) DO UPDATE SET renewals = leases.renewals + 1';
  yield* run(sql, process, queue);
  return yield* all<LeaseRow>('SELECT process, queue, renewals FROM leases WHERE process <> ?', process);
}

/** With `renewals`, only if it has not been renewed since. Returns whether this call ended it. */
export function* endLease(process: string, renewals?: number): Sql<boolean> {
  const lease = yield* first<LeaseRow>('SELECT renewals FROM leases WHERE process = ? FOR UPDATE', process);
  if (!lease || (renewals ?? lease.renewals) !== lease.renewals) return false;
  yield* run('DELETE FROM leases WHERE process = ?', process);
  return true;
}

/** Whether another process is still at the work that it claimed. The asker knows best of its own work. */
export function* isAtWork(claimant: string | undefined, asker: string): Sql<boolean> {
  if (!claimant || claimant === asker) return false;
  return !!(yield* first('SELECT 1 FROM leases WHERE process = ?', claimant));
}
