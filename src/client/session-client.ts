import { randomUUID } from 'node:crypto';
import type { z } from 'zod';
import { LonghaulError, messageOf } from '../core/errors.js';
import type { SessionEvent } from '../core/events.js';
import { canonicalJson, fingerprint } from '../core/json.js';
import { checkId, idProblem, LIMITS } from '../core/limits.js';
import { textOf, type AgentSession, type UserContent } from '../core/messages.js';
import { refuseUnknownOptions } from '../core/options.js';
import type {
  ConversationVersion,
  Decision,
  OperationList,
  SendRequest,
  SessionStatus,
  StartRequest,
} from '../core/protocol.js';
import {
  DECISION_FIELDS,
  guardedPartsOf,
  parseDecision,
  parseSend,
  SEND_FIELDS,
  sizeProblem,
} from '../core/requests.js';
import { noUsage } from '../core/usage.js';
import type { Store } from '../stores/store.js';
import type { Backend } from './connection.js';
import { eraseSession } from './erase.js';
import { streamEvents, type EventsOptions } from './event-stream.js';
import { idConflict } from './follower.js';
import { forkSession, type ForkOptions } from './fork.js';
import { Instruct, type ParsedSchema } from './instruct.js';
import { keepAlive } from './keep-alive.js';
import { Operations, type Listeners, type LocalHost, type Submit } from './operations.js';
import { AgentAbortError, describeOutcome, type AgentHandle, type DescribedOutcome } from './results.js';
import { sealOf } from './seal.js';
import { applySchema, toSendRequest, type Sendable, type SendOptions } from './send.js';
import { afterActiveTurn } from './within-turn.js';
import { WorkflowLink } from './workflow-link.js';

type Owner = Pick<StartRequest, 'agent' | 'params'> & { host?: LocalHost };

/** Drives one session from any process. `Agent`, the CLI, the gateway and remote callers all go through it. */
export class SessionClient {
  readonly sessionId: string;
  /** @internal */
  readonly operations: Operations;
  readonly #backend: Backend;
  readonly #owner: Owner;
  readonly #link: WorkflowLink;

  /** @internal */
  constructor(backend: Backend, id: string, owner: Owner, listeners: Listeners = new Set()) {
    checkId('The session id', id);
    const problem = sizeProblem(owner.params, LIMITS.params, '"params"');
    if (problem) throw new LonghaulError('INVALID_OPTION', `${problem}.`);
    this.sessionId = id;
    this.#backend = backend;
    this.#owner = owner;
    this.#link = new WorkflowLink(backend, id);
    this.operations = new Operations(backend, this.#link, listeners, owner.host);
  }

  /** Queues a turn. Turns run first in, first out. */
  send(message: UserContent | Instruct, options?: SendOptions): AgentHandle;
  send<Schema extends z.ZodType>(message: Instruct<Schema>, options?: SendOptions): AgentHandle<ParsedSchema<Schema>>;
  send(message: Sendable, options?: SendOptions): AgentHandle<unknown>;
  send(message: Sendable, options: SendOptions = {}): AgentHandle<unknown> {
    const { id, print, submit } = this.#prepareSend(toSendRequest(message, options));
    const handle = this.#handle(id, print, submit, options.signal);
    const schema = message instanceof Instruct ? message.schema : undefined;
    if (!schema) return handle;
    const final = handle.final.then((result) => applySchema(result, schema));
    final.catch(() => {});
    return { ...handle, final };
  }

  /**
   * Queues a send in its wire form, and resolves once Temporal has it, without waiting for the turn. Its events come at
   * or after `offset`, even if it repeats an earlier send.
   */
  async submit(request: SendRequest): Promise<{ id: string; offset: number }> {
    if (typeof request !== 'string') refuseUnknownOptions('submit()', request, SEND_FIELDS);
    const { id, print, submit } = this.#prepareSend(request);
    return this.operations.run(async (store) => {
      const [stored, [finished]] = [await store.session(this.sessionId), await store.outcomes(this.sessionId, [id])];
      const active = stored?.turn?.id === id ? stored.turn : undefined;
      if (((finished ?? active)?.fingerprint ?? print) !== print) throw idConflict(id);
      await submit(store);
      return { id, offset: finished?.events?.from ?? active?.from ?? stored?.nextOffset ?? 0 };
    });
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
      const submit: Submit = (store, traceparent) => this.#start(store, 'compact', { id, traceparent });
      const result = await this.#handle<boolean>(id, undefined, submit, signal).final;
      if (result.ok) return result.response;
      throw new LonghaulError(result.error.code, `Compaction failed: ${result.error.message}`);
    });
  }

  /** Resolves to the handles of the session's unfinished sends. */
  resume(): Promise<AgentHandle<unknown>[]> {
    return this.operations.run(async (store) => {
      const host = await this.#attach(store);
      // Asked first, or a turn could finish between the two and be missed.
      const { pending = [] } = (await this.#link.query<OperationList>('operations')) ?? {};
      if (host) await this.#link.signalWithStart('attach', { host }, {});
      return pending
        .filter(({ type }) => type === 'send')
        .map((send) => this.#handle(send.id, send.fingerprint, async () => true));
    });
  }

  /** Ends the active turn once its tool calls have finished. Resolves to whether there was one. */
  async stop(): Promise<boolean> {
    const [turn] = this.operations.liveSends;
    return ((await this.#ask('stop', { turn })) as boolean | undefined) ?? false;
  }

  /** Adds a message to the active turn at its next step. If no turn takes it, it becomes a send with the id returned. */
  async steer(message: string, options: { id?: string } = {}): Promise<{ id: string }> {
    refuseUnknownOptions('steer()', options, ['id']);
    const { id, print, submit } = this.#prepareSend({ message, id: options.id }, 'steer');
    const accepted = this.operations.run(submit);
    // A process that hosts the session must stay for the turn that this may become.
    if (this.#owner.host) {
      const hosts = () => accepted.then(() => this.operations.attached);
      this.operations.outcome(hosts, { id, fingerprint: print }).catch(() => {});
    }
    await accepted;
    return { id };
  }

  /** Answers a pending approval of this session or its sub-agents. Resolves to false if there is none with that id. */
  async approve(id: string, decision: Decision): Promise<boolean> {
    refuseUnknownOptions('approve()', decision, DECISION_FIELDS);
    const parsed = (idProblem(id) && `the id ${idProblem(id)}`) || parseDecision({ ...decision });
    if (typeof parsed === 'string') throw new LonghaulError('INVALID_OPTION', `Cannot approve: ${parsed}.`);
    return ((await this.#ask('approve', { id, ...parsed }, 'ack')) as boolean | undefined) ?? false;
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

  /** Cancels an operation by id, or the active one. */
  async cancel(id?: string, reason?: unknown): Promise<void> {
    if (id !== undefined) checkId('The id of an operation', id);
    const text = reason === undefined ? undefined : messageOf(reason);
    await this.operations.run((store) => this.#signal(store, 'cancel', { id, reason: text }));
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

  status(): Promise<SessionStatus> {
    return this.operations.run(
      (store) => this.#mayBeRunning(store),
      async (mayBeRunning) => {
        const live = mayBeRunning && (await this.#link.query<SessionStatus>('status'));
        if (live) return live;
        const stored = await (await this.#backend.store()).session(this.sessionId);
        return {
          state: stored?.incarnation ? 'closed' : 'idle',
          queued: 0,
          pendingApprovals: [],
          usage: stored?.usage ?? noUsage(),
        };
      },
    );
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

  #prepareSend(input: SendRequest, name: 'send' | 'steer' = 'send'): { id: string; print: string; submit: Submit } {
    const request = parseSend(input);
    if (typeof request === 'string') throw new LonghaulError('INVALID_MESSAGE', `Cannot send: ${request}.`);
    const id = request.id ?? randomUUID();
    // Through JSON, so that the caller may change its objects afterwards and the fingerprints agree.
    const send = JSON.parse(JSON.stringify({ ...request, id })) as SendRequest;
    const submit: Submit = async (store, traceparent = send.traceparent) => {
      await this.#checkOwner(store);
      const [finished] = request.id ? await store.outcomes(this.sessionId, [id]) : [];
      if (finished && ['idle', 'closed'].includes((await store.session(this.sessionId))!.state)) return true;
      const guarded = this.#owner.host && guardedPartsOf(send);
      const seal = guarded && sealOf(store, this.sessionId, id, guarded);
      const argument = { ...send, seal, traceparent, generatedId: !request.id };
      // A steer must not take a running turn away from the process that has it.
      const isWorking =
        name === 'steer' && !['idle', 'closed'].includes((await store.session(this.sessionId))?.state ?? 'closed');
      return (isWorking && (await this.#link.signal(name, argument))) || this.#start(store, name, argument);
    };
    return { id, print: fingerprint(send.message), submit };
  }

  #handle<T>(id: string, print: string | undefined, submit: Submit, signal?: AbortSignal): AgentHandle<T> {
    return this.operations.handle({ id, fingerprint: print }, submit, (reason) => this.cancel(id, reason), signal);
  }

  /** Sends a signal that has an answer. There is none if the workflow is not running. */
  async #ask(name: string, fields: object = {}, idField = 'id'): Promise<unknown> {
    const id = randomUUID();
    const submit: Submit = (store) => this.#signal(store, name, { ...fields, [idField]: id });
    const stored = await this.operations.outcome(submit, { id, needsWorker: true });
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
    return ((await store.session(this.sessionId))?.state ?? 'closed') !== 'closed';
  }

  async #start(store: Store, name: string, argument: Partial<SendRequest>): Promise<true> {
    const { agent, params } = this.#owner;
    const about = `${typeof agent === 'string' ? `Agent ${agent}` : 'Agent session'}: ${textOf(argument.message ?? name)}`;
    await this.#link.signalWithStart(name, { ...argument, host: await this.#attach(store) }, { agent, params }, about);
    return true;
  }

  async #attach(store: Store): Promise<string | undefined> {
    if (!this.operations.attached) await this.#checkOwner(store);
    const host = this.#owner.host?.attach();
    if (host && !this.operations.attached) await this.#link.forgetLastWorker();
    this.operations.attached = true;
    return host;
  }

  /** A caller who expects another agent or tenant must not get this session's conversation. */
  async #checkOwner(store: Store): Promise<void> {
    const { agent, params, host } = this.#owner;
    const stored = await store.session(this.sessionId);
    if (!stored?.nextPosition) return;
    const differs = (given: unknown, actual: unknown) =>
      given !== undefined && canonicalJson(given) !== canonicalJson(actual);
    const owner = stored.agent ? `the agent "${stored.agent}"` : 'an inline agent';
    const problem =
      ((host ? stored.agent : differs(agent, stored.definition ?? stored.agent)) && `belongs to ${owner}`) ||
      (differs(params, stored.params) && 'was started with other params');
    if (problem)
      throw new LonghaulError('SESSION_EXISTS', `Session "${this.sessionId}" ${problem}. Choose another session id.`);
  }
}
