// The Temporal workers run on this thread, and hand each activity to the main one. So heartbeats go on while a tool
// blocks the event loop, a program's own Temporal runtime is left alone, and idle pollers do not keep it alive.
import { readFileSync } from 'node:fs';
import { parentPort } from 'node:worker_threads';
import { ApplicationFailure, CancelledFailure, Context } from '@temporalio/activity';
import { DefaultLogger, NativeConnection, Runtime, Worker, type WorkerOptions } from '@temporalio/worker';
import { createBirpc } from 'birpc';
import type { ConnectionOptions } from '../client/connection.js';
import { createDataConverter } from '../client/data-converter.js';
import { messageOf } from '../core/errors.js';
import { ENCRYPTION_FLAG } from '../core/protocol.js';
import { LOCAL_CALL_PREFIX, type ActivityName } from '../core/steps.js';
import { Keyring } from '../stores/encryption.js';
import type { EngineOptions, MainThread } from './engine.js';
import { LeanWorker } from './lean-worker.js';

const MAX_CONCURRENT_ACTIVITIES = 2000;
/** A task that finds no poller waiting costs the server a further write. The SDK's 10 are too few for a burst. */
const BUSY_POLLERS = 32;
const WAIT_FOR_CANCELLATION_MS = 3000;

const debug = !!process.env.LONGHAUL_DEBUG;
Runtime.install({
  logger: new DefaultLogger('WARN', debug ? undefined : () => {}),
  telemetryOptions: { logging: { filter: { core: 'WARN', other: 'ERROR' }, forward: {} } },
  shutdownSignals: [],
});

const workflowCode = readFileSync(new URL('../workflow-bundle.js', import.meta.url), 'utf8');
let nextTask = 0;
let running: { connection: NativeConnection; workers: Worker[]; ended: Promise<unknown> } | undefined;

async function relay(name: ActivityName, input: unknown): Promise<unknown> {
  const context = Context.current();
  const { attempt, heartbeatTimeoutMs } = context.info;
  const task = nextTask++;
  const heartbeat = heartbeatTimeoutMs ? setInterval(context.heartbeat, heartbeatTimeoutMs / 4) : undefined;
  // A cancellation request only ends retries: `stop` lets a stream finish, and `cancel` arrives through the store.
  const dropped = new Promise<never>((_resolve, reject) => {
    context.cancelled.catch((failure: unknown) => {
      if (context.cancellationDetails?.cancelRequested) return void main.windDownActivity(task);
      void main.dropActivity(task);
      reject(failure);
    });
  });
  try {
    const ending = await Promise.race([main.runActivity(task, name, input, attempt), dropped]);
    if (ending.type === 'done') return ending.value;
    if (ending.type === 'closed') {
      // Waiting for the request makes the Temporal UI show a cancellation instead of a failure.
      await context.sleep(WAIT_FOR_CANCELLATION_MS);
      throw new CancelledFailure(ending.message);
    }
    const { code: type, message, final: nonRetryable, delayMs: nextRetryDelay } = ending;
    const details = ending.details && [ending.details];
    throw Object.assign(ApplicationFailure.create({ type, message, nonRetryable, nextRetryDelay, details }), {
      stack: '',
    });
  } finally {
    clearInterval(heartbeat);
  }
}

function connect(options: ConnectionOptions): Promise<NativeConnection> {
  const isLocal = /^(127\.|localhost:|\[::1\])/.test(options.address);
  return NativeConnection.connect({ ...options, ...(isLocal && { grpcCompression: { codec: 'none' } }) });
}

const engine = {
  async start({
    connection: options,
    namespace,
    identity,
    storeId,
    encryptionKey,
    drainMs,
    queues,
    activityNames,
    guarded,
  }: EngineOptions): Promise<void> {
    const connection = await connect(options);
    const keyring = new Keyring(encryptionKey);
    // The sandbox takes no settings. The bundle's first line is the SDK's, and a new line would shift the source map.
    const workflowBundle = {
      code: workflowCode.replace('\n', `\nglobalThis.${ENCRYPTION_FLAG} = ${!!keyring.activeId};`),
    };
    const shared: Partial<WorkerOptions> = {
      connection,
      namespace,
      identity,
      shutdownGraceTime: drainMs,
      dataConverter: createDataConverter(
        {
          putBlob: (...args) => main.putBlob(...args),
          getBlob: (...args) => main.getBlob(...args),
        },
        keyring,
        // The memo and the store check, by which a process learns that it has the wrong store.
        [storeId, identity],
      ),
      activities: {
        ...Object.fromEntries(activityNames.map((name) => [name, (input: unknown) => relay(name, input)])),
        identifyWorker: async () => identity,
        async default(input: unknown) {
          const { activityType } = Context.current().info;
          if (activityType.startsWith(LOCAL_CALL_PREFIX)) return relay('callToolLocally', input);
          throw new Error(`Longhaul has no activity "${activityType}"`);
        },
      },
      maxConcurrentActivityTaskExecutions: MAX_CONCURRENT_ACTIVITIES,
      maxHeartbeatThrottleInterval: '500ms',
      stickyQueueScheduleToStartTimeout: '1s',
    };
    const workers = await Promise.all(
      queues.map(({ name, workflows, activities, busy }) =>
        (debug || guarded ? Worker : LeanWorker).create({
          ...shared,
          taskQueue: name,
          enableNonLocalActivities: activities,
          ...(busy && { maxConcurrentActivityTaskPolls: BUSY_POLLERS }),
          ...(workflows && {
            workflowBundle,
            maxConcurrentWorkflowTaskPolls: BUSY_POLLERS,
            maxConcurrentWorkflowTaskExecutions: 2 * BUSY_POLLERS,
          }),
        }),
      ),
    );
    const ended = Promise.allSettled(
      workers.map((worker) => worker.run().catch((error) => main.fail(messageOf(error)))),
    );
    running = { connection, workers, ended };
  },

  ping(): void {},

  stopPolling(): void {
    for (const worker of running?.workers ?? []) if (worker.getState() === 'RUNNING') worker.shutdown();
  },

  async stop(): Promise<void> {
    engine.stopPolling();
    await running?.ended;
    await running?.connection.close();
  },
};

export type EngineThread = typeof engine;

const main = createBirpc<MainThread, EngineThread>(engine, {
  post: (message) => parentPort!.postMessage(message),
  on: (listener) => void parentPort!.on('message', listener),
  timeout: -1,
});
