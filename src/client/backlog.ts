import type { WorkflowExecutionDescription } from '@temporalio/client';

const STRANDED_AFTER_MS = 3000;
/** The state of an activity or a workflow task that no worker has taken. */
const SCHEDULED = 1;
/** Fewer may be the doing of a worker that died. */
const MANY_TASK_FAILURES = 4;

/** What Temporal knows of a workflow's unfinished work. Times are in milliseconds since the epoch. */
export interface Backlog {
  hasWork: boolean;
  /** When an activity became due that no worker has taken for a while. */
  activityStrandedAt?: number;
  /** The same, for the workflow's own task. */
  taskStrandedAt?: number;
  /** Set while workers take the workflow's task and fail at it. */
  taskFailingAt?: number;
  /** When an activity's last attempt failed for want of the store. */
  storeFailedAt?: number;
}

type Timestamp = { seconds?: unknown } | null | undefined;

const millisecondsOf = (time: Timestamp) => Number(time?.seconds) * 1000;

function strandedAt(tasks: { state?: number | null; scheduledTime?: Timestamp }[]): number | undefined {
  const dueTimes = tasks
    .filter(({ state }) => state === SCHEDULED)
    .map(({ scheduledTime }) => millisecondsOf(scheduledTime));
  const earliest = Math.min(...dueTimes);
  return Date.now() - earliest > STRANDED_AFTER_MS ? earliest : undefined;
}

export function backlogOf(description: WorkflowExecutionDescription['raw']): Backlog {
  const activities = description.pendingActivities ?? [];
  const task = description.pendingWorkflowTask;
  const failed = activities.find(
    ({ lastFailure }) => lastFailure?.applicationFailureInfo?.type === 'STORE_UNAVAILABLE',
  );
  const isWaitingToRetry =
    failed && (failed.state === SCHEDULED || Date.now() - millisecondsOf(failed.lastStartedTime) < STRANDED_AFTER_MS);
  return {
    hasWork: activities.length > 0 || !!task,
    activityStrandedAt: strandedAt(activities),
    taskStrandedAt: strandedAt(task ? [task] : []),
    taskFailingAt: (task?.attempt ?? 0) >= MANY_TASK_FAILURES ? millisecondsOf(task!.originalScheduledTime) : undefined,
    storeFailedAt: isWaitingToRetry ? millisecondsOf(failed.lastAttemptCompleteTime) : undefined,
  };
}
