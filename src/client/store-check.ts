import { randomUUID } from 'node:crypto';
import { hostname } from 'node:os';
import type { Client } from '@temporalio/client';
import { LonghaulError } from '../core/errors.js';
import { PROBE_WORKFLOW_TYPE } from '../core/protocol.js';

const STORE_IN_IDENTITY = / store (\S+)$/;
const WORKFLOW_TASKS = 1;

export const workerIdentity = (storeId: string): string => `${process.pid}@${hostname()} store ${storeId}`;

/** Throws if a worker on the task queue uses another store: it would put this one's data there. */
export async function checkSharedStore(client: Client, taskQueue: string, storeId: string): Promise<void> {
  const request = {
    namespace: client.options.namespace,
    taskQueue: { name: taskQueue },
    taskQueueType: WORKFLOW_TASKS,
  };
  const { pollers } = await client.workflowService.describeTaskQueue(request);
  const isForeign = (identity?: string | null) => (STORE_IN_IDENTITY.exec(identity ?? '')?.[1] ?? storeId) !== storeId;
  if (!pollers.some(({ identity }) => isForeign(identity))) return;

  // Temporal lists a poller for minutes after it has died, so only an answer proves that it is there.
  const identity = await client.workflow
    .execute<() => Promise<string>>(PROBE_WORKFLOW_TYPE, {
      taskQueue,
      workflowId: `longhaul-store-check-${randomUUID()}`,
      workflowExecutionTimeout: '1500ms',
    })
    .catch(() => undefined);
  if (!isForeign(identity)) return;
  const fix = 'Give both the same LONGHAUL_STORE, or each its own LONGHAUL_TASK_QUEUE.';
  const worker = identity!.replace(STORE_IN_IDENTITY, '');
  throw new LonghaulError(
    'STORE_MISMATCH',
    `Worker ${worker} on task queue "${taskQueue}" uses a different store. ${fix}`,
  );
}
