import { setTimeout as sleep } from 'node:timers/promises';
import { Worker } from 'node:worker_threads';
import { createBirpc, type BirpcReturn } from 'birpc';
import type { Services } from '../activities/context.js';
import { ACTIVITY_NAMES, runActivity, type ActivityEnding } from '../activities/index.js';
import type { ConnectionOptions } from '../client/connection.js';
import type { BlobStore } from '../client/data-converter.js';
import { keepAlive } from '../client/keep-alive.js';
import { unlessLate } from '../core/abort.js';
import { messageOf } from '../core/errors.js';
import type { ActivityInput, ActivityName } from '../core/steps.js';
import type { EngineThread } from './engine-thread.js';

export interface EngineOptions {
  connection: ConnectionOptions;
  namespace: string;
  identity: string;
  storeId: string;
  encryptionKey?: string;
  /** How long running activities may go on once the workers are told to stop. */
  drainMs: number;
  /** A `busy` queue carries the steps of this process's agents. */
  queues: { name: string; workflows: boolean; activities: boolean; busy?: boolean }[];
  activityNames: ActivityName[];
  /** Pays for the SDK's watchdog, which fails a workflow that loops instead of letting it hold up the others. */
  guarded: boolean;
}

export interface MainThread extends BlobStore {
  runActivity(task: number, name: ActivityName, input: unknown, attempt: number): Promise<ActivityEnding>;
  dropActivity(task: number): void;
  windDownActivity(task: number): void;
  fail(reason: string): void;
}

const STOP_TIMEOUT_MS = 2000;
const DRAIN_POLL_MS = 20;
const PING_MS = 2000;
/** Pings are counted, not timed, so that a blocked main thread or a sleeping laptop counts for one. */
const MAX_UNANSWERED_PINGS = 5;

let hasHung = false;

/** A thread that hangs, or cannot reach its server, would otherwise hold up the program's exit. */
const briefly = (call: Promise<void>) => unlessLate(STOP_TIMEOUT_MS, 'No answer.', call).catch(() => {});

/** The main thread's end of the Temporal workers. Creating it starts to load them, which overlaps the server's boot. */
export class Engine {
  readonly #thread: Worker;
  readonly #rpc: BirpcReturn<EngineThread, MainThread>;
  readonly #tasks = new Map<number, { dropped: AbortController; windingDown: AbortController }>();
  #services!: Services;
  #drainMs = 0;
  #pings?: NodeJS.Timeout;
  #onFailure?: (reason: string) => void;

  constructor() {
    // The program's own flags, such as a loader or --input-type, are not meant for this thread.
    this.#thread = new Worker(new URL('engine-thread.js', import.meta.url), { execArgv: [] });
    const main: MainThread = {
      runActivity: (task, name, input, attempt) => keepAlive(() => this.#run(task, name, input, attempt)),
      dropActivity: (task) => this.#tasks.get(task)?.dropped.abort(),
      windDownActivity: (task) => this.#tasks.get(task)?.windingDown.abort(),
      putBlob: (...args) => this.#services.store.putBlob(...args),
      getBlob: (...args) => this.#services.store.getBlob(...args),
      fail: (reason) => this.#onFailure?.(reason),
    };
    this.#rpc = createBirpc<EngineThread, MainThread>(main, {
      post: (message) => this.#thread.postMessage(message),
      on: (listener) => void this.#thread.on('message', listener),
      timeout: -1,
    });
    this.#thread.on('error', (error: Error) => {
      this.#rpc.$close(error);
      this.#onFailure?.(messageOf(error));
    });
    this.#thread.unref();
  }

  async start(
    options: Omit<EngineOptions, 'activityNames' | 'guarded'>,
    services: Services,
    onFailure: (reason: string) => void,
  ) {
    this.#services = services;
    this.#drainMs = options.drainMs;
    await this.#rpc.start({ ...options, activityNames: ACTIVITY_NAMES, guarded: hasHung });
    this.#onFailure = onFailure;
    this.#watchForHang();
  }

  /** Takes no more work, and waits for the activities that are running, if the workers were started to. */
  async drain(): Promise<void> {
    this.#onFailure = undefined;
    if (!this.#drainMs) return;
    const deadline = Date.now() + this.#drainMs;
    await briefly(this.#rpc.stopPolling());
    while (this.#tasks.size && Date.now() < deadline) await sleep(DRAIN_POLL_MS);
  }

  async stop(): Promise<void> {
    this.#onFailure = undefined;
    clearInterval(this.#pings);
    await briefly(this.#rpc.stop());
    await this.#thread.terminate();
    for (const { dropped } of this.#tasks.values()) dropped.abort();
  }

  #watchForHang(): void {
    let unanswered = 0;
    const answered = () => (unanswered = 0);
    this.#pings = setInterval(() => {
      if (unanswered++ < MAX_UNANSWERED_PINGS) return void this.#rpc.ping().then(answered, answered);
      hasHung = true;
      this.#onFailure?.(`its thread has not answered for ${(MAX_UNANSWERED_PINGS * PING_MS) / 1000} s`);
    }, PING_MS).unref();
  }

  async #run(task: number, name: ActivityName, input: unknown, attempt: number): Promise<ActivityEnding> {
    const [dropped, windingDown] = [new AbortController(), new AbortController()];
    this.#tasks.set(task, { dropped, windingDown });
    const context = { ...this.#services, attempt, dropped: dropped.signal, windingDown: windingDown.signal };
    const ending = await runActivity(name, input as ActivityInput<ActivityName>, context);
    this.#tasks.delete(task);
    return ending;
  }
}
