import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { z } from 'zod';
import { LonghaulError, messageOf } from '../core/errors.js';
import type { SessionEvent } from '../core/events.js';
import { checkId, idProblem, LIMITS } from '../core/limits.js';
import type { AgentSession, UserContent } from '../core/messages.js';
import { refuseUnknownOptions } from '../core/options.js';
import type { ConversationVersion, Decision, OperationList, SendRequest, SessionStatus } from '../core/protocol.js';
import { DECISION_FIELDS, parseDecision, SEND_FIELDS, sizeProblem } from '../core/requests.js';
import { listedStateOf } from '../stores/sessions.js';
import type { Store } from '../stores/store.js';
import type { Backend } from './connection.js';
import { eraseSession } from './erase.js';
import { streamEvents, type EventsOptions } from './event-stream.js';
import type { Expected } from './follower.js';
import { forkSession, type ForkOptions } from './fork.js';
import { Instruct, type ParsedSchema } from './instruct.js';
import { keepAlive } from './keep-alive.js';
import { Operations, type Listeners, type Submit } from './operations.js';
import {
  AgentAbortError,
  describeOutcome,
  resultIfQueueFull,
  type AgentHandle,
  type DescribedOutcome,
  type RetryHandle,
} from './results.js';
import { decisionSignature } from './seal.js';
import { applySchema, toSendRequest, type Sendable, type SendOptions } from './send.js';
import { despiteStoreTrouble, findStall, readStatus, unlessFound } from './status.js';
import { Submitter, type SessionOwner, type Submitted } from './submitter.js';
import { afterActiveTurn } from './within-turn.js';
import { WorkflowLink } from './workflow-link.js';

/** An inline agent's process is its own worker. That may be slow as it starts and replays, but it is not missing. */
const OWN_WORKER_PATIENCE_MS = 60_000;
const ASK_AGAIN_MS = 200;

/** `recorded` means that Temporal has the decision, and no worker is up to take it. */
export type DecisionFate = 'taken' | 'recorded' | 'not pending';

/** Drives one session from any process. `Agent`, the CLI, the gateway and remote callers all go through it. */
export class SessionClient {
  readonly sessionId: string;
  /** @internal */
  readonly operations: Operations;
  readonly #backend: Backend;
  readonly #owner: SessionOwner;
  readonly #link: WorkflowLink;
  readonly #submitter: Submitter;

  /** @internal */
  constructor(backend: Backend, id: string, owner: SessionOwner, listeners: Listeners = new Set()) {
    checkId('The session id', id);
    const problem = sizeProblem(owner.params, LIMITS.params, '"params"');
    if (problem) throw new LonghaulError('INVALID_OPTION', `${problem}.`);
    this.sessionId = id;
    this.#backend = backend;
    this.#owner = owner;
    this.#link = new WorkflowLink(backend, id);
    this.operations = new Operations(backend, this.#link, listeners, owner.host);
    this.#submitter = new Submitter(backend, this.#link, this.operations, owner);
  }

  /** Queues a turn. Turns run first in, first out. */
  send(message: UserContent | Instruct, options?: SendOptions): AgentHandle;
  send<Schema extends z.ZodType>(message: Instruct<Schema>, options?: SendOptions): AgentHandle<ParsedSchema<Schema>>;
  send(message: Sendable, options?: SendOptions): AgentHandle<unknown>;
  send(message: Sendable, options: SendOptions = {}): AgentHandle<unknown> {
    const request = toSendRequest(message, options);
    const { id, fingerprint, submit } = this.#submitter.prepare(request);
    let replayed: true | undefined;
    const noteReplay: Submit = async (...args) => {
      ({ replayed } = await submit(...args));
      return true;
    };
    const handle = this.#handle({ id, fingerprint, timeout: request.timeout }, noteReplay, options.signal);
    const schema = message instanceof Instruct ? message.schema : undefined;
    const final = handle.final.then(
      (result) => applySchema(replayed ? { ...result, replayed } : result, schema),
      resultIfQueueFull,
    );
    final.catch(() => {});
    return { ...handle, final };
  }

  /**
   * Queues a send in its wire form, and resolves once Temporal has it, without waiting for the turn. Its events come at
   * or after `offset`, even if it repeats an earlier send.
   */
  async submit(request: SendRequest): Promise<Submitted> {
    if (typeof request !== 'string') refuseUnknownOptions('submit()', request, SEND_FIELDS);
    return this.operations.run(this.#submitter.prepare(request).submit);
  }

  /** Carries the last send on from its last committed step, if it failed. If not, `final` rejects. */
  retry(options: { signal?: AbortSignal } = {}): RetryHandle {
    refuseUnknownOptions('retry()', options, ['signal']);
    let sendId: string | undefined;
    const handle = this.operations
      .run((store) => this.#submitter.retry(store))
      .then(({ id, fingerprint }) =>
        this.#handle({ id: (sendId = id), fingerprint }, async () => true, options.signal),
      );
    const final = handle.then((started) => started.final);
    final.catch(() => {});
    return {
      get id() {
        return sendId;
      },
      final,
      cancel: (reason) =>
        void handle.then(
          (started) => started.cancel(reason),
          () => {},
        ),
    };
  }

  /** @internal As `retry()`, without waiting for the turn. */
  async submitRetry(): Promise<Submitted> {
    const { id, offset } = await this.operations.run((store) => this.#submitter.retry(store));
    return { id, offset };
  }

  /** Waits for the result of a submitted send. `signal` ends the wait, not the send. A cancelled send has kind `abort`. */
  async result(id: string, options: { signal?: AbortSignal } = {}): Promise<DescribedOutcome> {
    refuseUnknownOptions('result()', options, ['signal']);
    checkId('The id of a send', id);
    const { signal } = options;
    const stored = await this.operations.outcome(async () => true, { id, signal });
    return describeOutcome(await this.#backend.store(), this.sessionId, stored!);
  }

  /** Compacts the conversation after the queued work. Resolves to false if the agent has no compaction. */
  compact(options: { signal?: AbortSignal } = {}): Promise<boolean> {
    refuseUnknownOptions('compact()', options, ['signal']);
    const { signal } = options;
    return afterActiveTurn(this.sessionId, 'compact', async () => {
      const id = randomUUID();
      const submit: Submit = (store, traceparent) => this.#submitter.compact(store, id, traceparent).then(() => true);
      const result = await this.#handle<boolean>({ id }, submit, signal).final;
      if (result.ok) return result.response;
      throw new LonghaulError(result.error.code, `Compaction failed: ${result.error.message}`);
    });
  }

  /** Resolves to the handles of the session's unfinished sends. */
  resume(): Promise<AgentHandle<unknown>[]> {
    return this.operations.run(async (store) => {
      const host = await this.#submitter.attach(store);
      // Asked first, or a turn could finish between the two and be missed.
      const { pending = [] } = (await this.#listOperations(host ? OWN_WORKER_PATIENCE_MS : 0)) ?? {};
      if (host) await this.#link.signalWithStart('attach', { host }, {}, { isInline: true });
      return pending
        .filter(({ type }) => type === 'send')
        .map(({ id, fingerprint }) => this.#handle({ id, fingerprint }, async () => true));
    });
  }

  /** Ends the active turn once its tool calls have finished. Resolves to whether there was one. */
  async stop(): Promise<boolean> {
    const [turn] = this.operations.liveSends;
    const answer = this.#ask('stop', { turn });
    this.operations.noteUrgentSignal();
    return ((await answer) as boolean | undefined) ?? false;
  }

  /** Adds a message to the active turn at its next step. If no turn takes it, it becomes a send with the id returned. */
  async steer(message: string, options: { id?: string } = {}): Promise<{ id: string }> {
    refuseUnknownOptions('steer()', options, ['id']);
    const { id, fingerprint, submit } = this.#submitter.prepare({ message, id: options.id }, 'steer');
    const accepted = this.operations.run(submit);
    this.operations.noteUrgentSignal();
    // A process that hosts the session must stay for the turn that this may become.
    if (this.#owner.host) {
      const hosts = () => accepted.then(() => this.operations.attached);
      this.operations.outcome(hosts, { id, fingerprint }).catch(() => {});
    }
    await accepted;
    return { id };
  }

  /**
   * Answers a pending approval of this session or its sub-agents. Resolves to whether the decision counts, which it does
   * also while no worker is up to act on it. Rejects, and leaves the approval pending, if an edited input is not valid.
   */
  async approve(id: string, decision: Decision): Promise<boolean> {
    return (await this.decide(id, decision)) !== 'not pending';
  }

  /** @internal */
  async decide(id: string, given: Decision): Promise<DecisionFate> {
    refuseUnknownOptions('approve()', given, DECISION_FIELDS);
    const decision = (idProblem(id) && `the id ${idProblem(id)}`) || parseDecision({ ...given });
    if (typeof decision === 'string') throw new LonghaulError('INVALID_OPTION', `Cannot approve: ${decision}.`);
    const ack = randomUUID();
    let isClaimed = false;
    const submit: Submit = async (store) => {
      const claim = await store.claimDecision(this.sessionId, id, ack);
      if (claim === 'closed') return false;
      const argument = {
        id,
        ...(await store.shrink(this.sessionId, decision)),
        ack,
        at: Date.now(),
        signature: decisionSignature(store, id, decision),
      };
      let wasSent = false;
      try {
        return (wasSent = await this.#signal(store, 'approve', argument));
      } finally {
        if (claim === 'claimed') await store.settleClaim(this.sessionId, ack, (isClaimed = wasSent));
      }
    };
    const gaveUp = new AbortController();
    const answered = this.#answerTo(submit, ack, gaveUp.signal).then(
      (wasTaken): DecisionFate => (wasTaken ? 'taken' : 'not pending'),
      (error: LonghaulError): DecisionFate => {
        if (error.code !== 'NO_WORKER') throw error;
        return isClaimed ? 'recorded' : 'not pending';
      },
    );
    const isUnattended = async () =>
      isClaimed && (await findStall(this.#backend, this.#link)) ? ('recorded' as const) : undefined;
    return unlessFound(answered, isUnattended).finally(() => gaveUp.abort());
  }

  /** Copies the conversation, as of its last complete step, to a new session with the same agent and params. */
  async fork(options?: ForkOptions): Promise<SessionClient> {
    const id = await this.operations.run((store) => forkSession(store, this.sessionId, options));
    return new SessionClient(this.#backend, id, { agent: this.#owner.agent, params: this.#owner.params });
  }

  /** Drops the queued operations, and resolves to their number. The active turn goes on. */
  async clear(): Promise<number> {
    return ((await this.#ask('clear')) as number | undefined) ?? 0;
  }

  /** @internal Resolves when the workflow, if one is running, agrees with the store. */
  async reconcile(): Promise<void> {
    await this.#ask('reconcile');
  }

  /** Cancels an operation by id, or the active one. */
  async cancel(id?: string, reason?: unknown): Promise<void> {
    if (id !== undefined) checkId('The id of an operation', id);
    const text = reason === undefined ? undefined : messageOf(reason);
    await this.operations.cancel(id, (store) => this.#signal(store, 'cancel', { id, reason: text }));
  }

  /** The conversation once everything queued before has finished; with `wait: false`, as the store has it now. */
  snapshot(options: { wait?: boolean } = {}): Promise<AgentSession> {
    refuseUnknownOptions('snapshot()', options, ['wait']);
    const { wait = true } = options;
    const { sessionId } = this;
    const take = () =>
      keepAlive(async () => {
        const checkpoint = wait ? ((await this.#ask('checkpoint')) as ConversationVersion | undefined) : undefined;
        const store = await this.#backend.store();
        const version = checkpoint ?? (await store.session(sessionId));
        return { sessionId, messages: version ? await store.conversation(sessionId, version) : [] };
      });
    return wait ? afterActiveTurn(sessionId, 'snapshot', take) : take();
  }

  /** It answers also when no worker is up or the store is down, and then says so in `stalled`. */
  status(): Promise<SessionStatus> {
    const read = this.operations.run(
      (store) => this.#mayBeRunning(store),
      (mayBeRunning) => readStatus(this.#backend, this.#link, mayBeRunning),
    );
    read.catch(() => {});
    return this.#backend.store().then((store) => despiteStoreTrouble(store, this.#link, read));
  }

  /** Calls back with each new event. Returns a function that unsubscribes. */
  on(listener: (event: SessionEvent) => void): () => void {
    return this.operations.listen(listener);
  }

  /** The session's events, stored and live. */
  events(options?: EventsOptions): AsyncGenerator<SessionEvent, void> {
    return streamEvents(() => this.#backend.store(), this.sessionId, options);
  }

  /** Ends the workflow once its queue is empty. An object that has sent work waits for that. */
  close(): Promise<void> {
    return afterActiveTurn(this.sessionId, 'close', async () => {
      // The run is noted before the signal, or a send that revived the session meanwhile would be waited for too.
      const noted = this.operations.run(async () => (this.operations.attached ? this.#link.describe() : undefined));
      const [running] = await Promise.all([noted, this.#ask('close')]);
      if (running) await keepAlive(() => this.#link.ended(running.runId));
      this.operations.release();
      this.#owner.host?.release();
    });
  }

  /** Erases the session and its sub-agents from Temporal and the store, without waiting for the active turn. */
  delete(): Promise<void> {
    return this.operations.run(async () => {
      await eraseSession(this.#backend, this.sessionId);
      this.operations.rewind();
    });
  }

  /** Temporal refuses queries while a workflow task that was lost twice is being repeated. */
  async #listOperations(patienceMs: number): Promise<OperationList | undefined> {
    const deadline = Date.now() + patienceMs;
    for (; ; await sleep(ASK_AGAIN_MS)) {
      try {
        return await this.#link.query<OperationList>('operations');
      } catch (error) {
        if ((error as LonghaulError).code !== 'NO_WORKER' || Date.now() >= deadline) throw error;
      }
    }
  }

  #handle<T>(expected: Expected, submit: Submit, signal?: AbortSignal): AgentHandle<T> {
    return this.operations.handle(expected, submit, (reason) => this.cancel(expected.id, reason), signal);
  }

  /** Sends a signal that has an answer. There is none if the workflow is not running. */
  #ask(name: string, fields: object = {}): Promise<unknown> {
    const id = randomUUID();
    return this.#answerTo((store) => this.#signal(store, name, { ...fields, id }), id);
  }

  async #answerTo(submit: Submit, id: string, signal?: AbortSignal): Promise<unknown> {
    const stored = await this.operations.outcome(submit, { id, needsWorker: true, signal });
    if (!stored?.outcome.error) return stored?.outcome.response;
    const { kind, code, message } = stored.outcome.error;
    throw kind === 'abort' ? new AgentAbortError(code.toUpperCase(), message) : new LonghaulError(code, message);
  }

  async #signal(store: Store, name: string, argument: object): Promise<boolean> {
    return (await this.#mayBeRunning(store)) && this.#link.signal(name, argument);
  }

  /** Spares an inline agent that has nothing running the start of a server. */
  async #mayBeRunning(store: Store): Promise<boolean> {
    if (!this.#owner.host || this.operations.attached) return true;
    const stored = await store.session(this.sessionId);
    return !!stored && listedStateOf(stored) !== 'closed';
  }
}
