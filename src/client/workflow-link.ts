import type { Client } from '@temporalio/client';
import { LonghaulError, messageOf, StoreFailure } from '../core/errors.js';
import { STORE_MEMO, WORKFLOW_TYPE, type StartRequest } from '../core/protocol.js';
import { escapeMarkdown, oneLine } from '../core/text.js';
import { tracked, type Backend } from './connection.js';

const QUERY_TIMEOUT_MS = 8000;
const STRANDED_AFTER_MS = 3000;
const ACTIVITY_SCHEDULED = 1;
const GRPC_DEADLINE_EXCEEDED = 4;
const GRPC_FAILED_PRECONDITION = 9;

const isGone = (error: unknown) => /^(WorkflowNotFound|QueryRejected)Error$/.test((error as Error).name);

/** The Temporal calls for one session. A workflow that is not running is an answer here, not an error. */
export class WorkflowLink {
  readonly #backend: Backend;
  readonly sessionId: string;
  #checked = false;

  constructor(backend: Backend, id: string) {
    this.#backend = backend;
    this.sessionId = id;
  }

  /** Describes the running workflow, and throws if it is not a session of this store. */
  async describe(): Promise<{ runId: string; firstRunId: string; stranded: boolean } | undefined> {
    const described = await this.#call((client) => client.workflow.getHandle(this.sessionId).describe());
    // The server picks the latest run before it reads it, and that run may have handed over in between.
    if (described?.status.name === 'CONTINUED_AS_NEW') return this.describe();
    if (described?.status.name !== 'RUNNING') return void (this.#checked = true);
    const { type, memo, runId, raw } = described;
    if (type !== WORKFLOW_TYPE) {
      throw new LonghaulError(
        'SESSION_EXISTS',
        `The id "${this.sessionId}" belongs to a running "${type}" workflow. Choose another sessionId.`,
      );
    }
    const { id: storeId } = await this.#backend.store();
    if ((memo?.[STORE_MEMO] ?? storeId) !== storeId) {
      const fix = 'Set LONGHAUL_HOME or LONGHAUL_STORE as where it started, or choose another session id.';
      throw new LonghaulError(
        'STORE_MISMATCH',
        `Session "${this.sessionId}" is running with a different store. ${fix}`,
      );
    }
    this.#checked = true;
    const stranded = !!raw.pendingActivities?.some(
      ({ state, scheduledTime }) =>
        state === ACTIVITY_SCHEDULED && Date.now() - Number(scheduledTime?.seconds) * 1000 > STRANDED_AFTER_MS,
    );
    return { runId, firstRunId: raw.workflowExecutionInfo?.firstRunId ?? runId, stranded };
  }

  /** Returns whether the workflow was running. */
  async signal(name: string, argument: object): Promise<boolean> {
    if (!this.#checked && !(await this.describe())) return false;
    const signalled = this.#call((client) =>
      client.workflow
        .getHandle(this.sessionId)
        .signal(name, argument)
        .then(() => true),
    );
    return (await signalled) ?? false;
  }

  async signalWithStart(name: string, argument: object, start: StartRequest, about = ''): Promise<void> {
    if (!this.#checked) await this.describe();
    await this.#call((client) =>
      client.workflow.signalWithStart(WORKFLOW_TYPE, {
        workflowId: this.sessionId,
        taskQueue: this.#backend.settings.taskQueue,
        // A worker that dies inside a workflow task holds the session up for this long.
        workflowTaskTimeout: '3s',
        staticSummary: escapeMarkdown(oneLine(about, 120)) || undefined,
        args: [start],
        signal: name,
        signalArgs: [argument],
      }),
    );
  }

  /** Spares the next workflow task its wait for a worker that has died. */
  async forgetLastWorker(): Promise<void> {
    if (!(await this.describe())) return;
    const request = { namespace: this.#backend.settings.namespace, execution: { workflowId: this.sessionId } };
    await this.#call((client) => client.workflowService.resetStickyTaskQueue(request));
  }

  async query<T>(name: string, timeoutMs = QUERY_TIMEOUT_MS): Promise<T | undefined> {
    if (!this.#checked && !(await this.describe())) return;
    const answer = await this.#call((client) =>
      client.withDeadline(Date.now() + timeoutMs, () => client.workflow.getHandle(this.sessionId).query<T>(name)),
    );
    return answer === undefined && (await this.describe()) ? this.query(name, timeoutMs) : answer;
  }

  /** Resolves when the workflow has ended, however it did. */
  async ended(runId: string): Promise<void> {
    const client = await this.#backend.temporal();
    await client.workflow
      .getHandle(this.sessionId, runId)
      .result()
      .catch(() => {});
  }

  async #call<T>(action: (client: Client) => Promise<T>): Promise<T | undefined> {
    const client = await this.#backend.temporal();
    try {
      return await tracked(client, action(client));
    } catch (error) {
      if (isGone(error)) return undefined;
      throw this.#explain(error);
    }
  }

  #explain(error: unknown): LonghaulError {
    // A large payload goes to the store first.
    for (let inner = error; inner instanceof Error; inner = inner.cause)
      if (inner instanceof StoreFailure) return inner;
    const cause = (error as Error).cause ?? error;
    const { code } = cause as { code?: number };
    if (code === GRPC_DEADLINE_EXCEEDED || code === GRPC_FAILED_PRECONDITION) {
      const queue = this.#backend.settings.taskQueue;
      return new LonghaulError('NO_WORKER', `No worker answered on task queue "${queue}". Start one.`, { cause });
    }
    const message = `Temporal did not take a request for session "${this.sessionId}": ${oneLine(messageOf(cause))}`;
    return new LonghaulError('TEMPORAL_UNREACHABLE', message, { cause });
  }
}
