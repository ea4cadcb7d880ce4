import {
  ActivityFailure,
  ApplicationFailure,
  CancellationScope,
  condition,
  scheduleActivity,
  workflowInfo,
  type ActivityOptions,
} from '@temporalio/workflow';
import { machineQueueOf, storeQueueOf, type Failure } from '../core/protocol.js';
import {
  activityKeyOf,
  type ActivityInput,
  type ActivityName,
  type ActivityOutput,
  type FailureDetails,
} from '../core/steps.js';
import { escapeMarkdown, oneLine } from '../core/text.js';
import type { Stats } from '../core/usage.js';
import { UNDECODABLE } from './converter.js';
import type { LiveSession } from './live-session.js';
import { rolloverOverdue } from './rollover.js';
import { endActivity } from './stalls.js';

export interface DispatchOptions extends Pick<ActivityOptions, 'heartbeatTimeout' | 'startToCloseTimeout'> {
  summary: string;
  /** An activity that runs no user code can run in any process. */
  needs: 'machine' | 'agent' | 'store';
  /** Stops waiting at once. */
  abandonIf?: () => boolean;
  /** Stops waiting after this many milliseconds, or as soon as the activity has `stalled`. */
  giveUpAfter?: number | 'stalled';
  /** Lets a running attempt finish, and starts no other. */
  windDownIf?: () => boolean;
  /** When the session moves, a running attempt is waited for as long as its old host is alive. */
  finishesBeforeMoving?: boolean;
}

/** With neither a value nor a failure the activity was left, and the caller's state says what comes next. */
export type Dispatched<T> = { done: true; value: T } | { done: false; failure?: Failure; usage?: Stats; gaveUp?: true };

/** Attempts are unlimited here because Temporal counts a lost worker as one. Activities set their own limits. */
const RETRY = { initialInterval: '100ms', backoffCoefficient: 1.5, maximumInterval: '5s' } as const;

export const summarise = (text: string): string => escapeMarkdown(oneLine(text, 120));

function queueFor({ state }: LiveSession, needs: DispatchOptions['needs']): string {
  const { taskQueue } = workflowInfo();
  const { agent, machine } = state.identity;
  if (needs === 'store') return storeQueueOf(taskQueue);
  if (!agent) return state.host ?? storeQueueOf(taskQueue);
  return needs === 'machine' && machine ? machineQueueOf(taskQueue, machine) : taskQueue;
}

/** Activities report a final failure as a non-retryable error whose type is the failure's code. */
function endingOf(error: unknown): { failure?: Failure; usage?: Stats } {
  const cause = error instanceof ActivityFailure ? error.cause : undefined;
  if (!(cause instanceof ApplicationFailure && cause.nonRetryable)) return {};
  const { usage, status } = (cause.details?.[0] ?? {}) as Partial<FailureDetails>;
  const code = cause.type ?? 'error';
  return {
    failure: { kind: 'model', code, message: cause.message, ...(code === 'invalid_request' && { status }) },
    usage,
  };
}

/** Runs one activity. It is left if the session moves to another host meanwhile, so that the caller repeats it there. */
export async function dispatch<Name extends ActivityName>(
  session: LiveSession,
  name: Name,
  input: ActivityInput<Name>,
  { needs, summary, abandonIf, giveUpAfter, windDownIf, finishesBeforeMoving, ...timeouts }: DispatchOptions,
): Promise<Dispatched<ActivityOutput<Name>>> {
  const taskQueue = queueFor(session, needs);
  const scope = new CancellationScope();
  let result: Dispatched<ActivityOutput<Name>> | undefined;
  scope
    .run(() =>
      scheduleActivity<ActivityOutput<Name>>(name, [input], {
        taskQueue,
        summary: summarise(summary),
        startToCloseTimeout: '10m',
        heartbeatTimeout: '3s',
        ...timeouts,
        retry: RETRY,
        cancellationType: 'WAIT_CANCELLATION_COMPLETED',
      }),
    )
    .then(
      (value) => (result = { done: true, value }),
      (error: unknown) => (result = { done: false, ...endingOf(error) }),
    );

  const key = activityKeyOf(name, input);
  const hasMoved = () => queueFor(session, needs) !== taskQueue;
  const givesUp = () => giveUpAfter === 'stalled' && !!session.activities.get(key);
  const isOver = () => !!result || !!abandonIf?.() || (hasMoved() && !finishesBeforeMoving) || rolloverOverdue();
  const isUnwanted = () => isOver() || hasMoved() || !!windDownIf?.() || givesUp();
  session.activities.set(key, undefined);
  const isLate =
    (await (typeof giveUpAfter === 'number' ? condition(isUnwanted, giveUpAfter) : condition(isUnwanted))) === false;
  const gaveUp = !result && (isLate || givesUp());
  if (!result) scope.cancel();
  if (!gaveUp && !isOver()) await condition(isOver);
  endActivity(session, key);

  if (gaveUp) return { done: false, gaveUp };
  if (!result?.done) return result ?? { done: false };
  if ((result.value as unknown) === UNDECODABLE) throw new Error(`The result of ${name} is missing from the store`);
  if ('journal' in input && input.journal) session.acknowledge(input.journal.seq);
  return result;
}
