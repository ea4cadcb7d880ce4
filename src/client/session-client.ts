import { randomUUID } from 'node:crypto';
import { LonghaulError, messageOf } from '../core/errors.js';
import type { SessionEvent } from '../core/events.js';
import { fingerprint, type Json } from '../core/json.js';
import { idProblem } from '../core/limits.js';
import type { AgentSession } from '../core/messages.js';
import type { ConversationVersion, OperationList, SendRequest, SessionStatus } from '../core/protocol.js';
import { guardedPartsOf, parseSend } from '../core/requests.js';
import { noUsage } from '../core/usage.js';
import type { StoredOutcome } from '../stores/archive.js';
import type { Store } from '../stores/store.js';
import type { Backend } from './connection.js';
import { streamEvents, type EventsOptions } from './event-stream.js';
import { callListener, Follower } from './follower.js';
import { Instruct } from './instruct.js';
import { keepAlive } from './keep-alive.js';
import { AgentAbortError, toResult, type AgentHandle } from './results.js';
import { sealOf } from './seal.js';
import { applySchema, toSendRequest, type Sendable, type SendOptions } from './send.js';
import type { Telemetry } from './telemetry.js';
import { refuseWithinTurn } from './within-turn.js';
import { WorkflowLink } from './workflow-link.js';

/** What an inline agent adds to a session client. */
export interface LocalHost {
  readonly telemetry: Telemetry;
  /** Called before every operation: seeds a new session. */
  prepare(): Promise<void>;
  /** Makes this process ready to run the session, and returns its activity queue. */
  attach(store: Store): Promise<string>;
  /** Called before any result is handed out. */
  refresh(store: Store): Promise<void>;
}

export type SessionOwner = { agent?: string; params?: Json; host?: undefined } | { host: LocalHost };

/** Sends the operation's signal. Returns false if there is no workflow to wait for. */
type Submit = (store: Store, traceparent?: string) => Promise<boolean>;

/** Drives one session from any process. `Agent`, the CLI and remote callers all go through it. */
export class SessionClient {
  readonly id: string;
  readonly #backend: Backend;
  readonly #owner: SessionOwner;
  readonly #link: WorkflowLink;
  readonly #follower: Follower;
  readonly #listeners: Set<(event: SessionEvent) => void>;
  /** This object's sends whose turns have not been seen to end, oldest first. */
  readonly #liveSends = new Set<string>();
  #lastCall: Promise<unknown> = Promise.resolve();
  #operations = 0;
  #attached = false;
  #released = false;

  constructor(backend: Backend, id: string, owner: SessionOwner, listeners = new Set<(event: SessionEvent) => void>()) {
    if (idProblem(id)) throw new LonghaulError('INVALID_OPTION', `The session id ${idProblem(id)}.`);
    this.id = id;
    this.#backend = backend;
    this.#owner = owner;
    this.#listeners = listeners;
    this.#link = new WorkflowLink(backend, id);
    this.#follower = new Follower(id, this.#link, {
      onEvent: (event) => {
        if (event.type === 'turn:end') this.#liveSends.delete(event.turnId);
        for (const listener of listeners) callListener(listener, event);
      },
      // The process that attached after this one has left, so the session comes back.
      onStranded: async (store) => {
        if (owner.host && this.#attached) await this.#link.signal('attach', await this.#attach(store));
      },
    });
  }

  get isIdle(): boolean {
    return this.#operations === 0;
  }

  send(message: Sendable, options: SendOptions = {}): AgentHandle<unknown> {
    const handle = this.sendRequest(toSendRequest(message, options), options.signal);
    const schema = message instanceof Instruct ? message.schema : undefined;
    if (!schema) return handle;
    const final = handle.final.then((result) => applySchema(result, schema));
    final.catch(() => {});
    return { ...handle, final };
  }

  /** Sends a request in its wire form. */
  sendRequest(input: unknown, signal?: AbortSignal): AgentHandle<unknown> {
    const request = parseSend(input);
    if (typeof request === 'string') throw new LonghaulError('INVALID_MESSAGE', `Cannot send: ${request}.`);
    // Through JSON, so that the caller may change its objects afterwards and the fingerprints agree.
    const send = { ...(JSON.parse(JSON.stringify(request)) as SendRequest), id: request.id ?? randomUUID() };
    return this.#handle(send.id, fingerprint(send.message), signal, async (store, traceparent = send.traceparent) => {
      const [finished] = request.id ? await store.outcomes(this.id, [send.id]) : [];
      if (finished && (await store.session(this.id))?.state !== 'running') return true;
      const guarded = this.#owner.host && guardedPartsOf(send);
      const seal = guarded && sealOf(store, this.id, send.id, guarded);
      return this.#start(store, 'send', { ...send, seal, traceparent, generatedId: !request.id });
    });
  }

  async compact({ signal }: { signal?: AbortSignal } = {}): Promise<boolean> {
    refuseWithinTurn(this.id, 'compact');
    const id = randomUUID();
    const result = await this.#handle<boolean>(id, undefined, signal, (store, traceparent) =>
      this.#start(store, 'compact', { id, traceparent }),
    ).final;
    if (result.ok) return result.response;
    throw new LonghaulError(result.error.code, `Compaction failed: ${result.error.message}`);
  }

  async resume(): Promise<AgentHandle<unknown>[]> {
    let handles: AgentHandle<unknown>[] = [];
    await this.#operate(async (store) => {
      const attachment = await this.#attach(store);
      // Asked first, or a turn could finish between the two and be missed.
      const { pending = [] } = (await this.#link.query<OperationList>('operations')) ?? {};
      if (attachment.host) await this.#link.signalWithStart('attach', attachment, {});
      const sends = pending.filter(({ type }) => type === 'send');
      handles = sends.map(({ id, fingerprint }) => this.#handle(id, fingerprint, undefined, async () => true));
      return false;
    });
    return handles;
  }

  async stop(): Promise<boolean> {
    const [turn] = this.#liveSends;
    return ((await this.#ask('stop', { turn })) as boolean | undefined) ?? false;
  }

  async clear(): Promise<number> {
    return ((await this.#ask('clear')) as number | undefined) ?? 0;
  }

  /** Cancels an operation by id, or the active one. */
  async cancel(id?: string, reason?: unknown): Promise<void> {
    const text = reason === undefined ? undefined : messageOf(reason);
    await this.#operate((store) => this.#signal(store, 'cancel', { id, reason: text }).then(() => false));
  }

  async snapshot(): Promise<AgentSession> {
    refuseWithinTurn(this.id, 'snapshot');
    const checkpoint = (await this.#ask('checkpoint')) as ConversationVersion | undefined;
    const store = await this.#backend.store();
    const version = checkpoint ?? (await store.session(this.id));
    return { sessionId: this.id, messages: version ? await store.conversation(this.id, version) : [] };
  }

  async status(): Promise<SessionStatus> {
    let status!: SessionStatus;
    await this.#operate(async (store) => {
      const live = (await this.#mayBeRunning(store)) && (await this.#link.query<SessionStatus>('status'));
      const stored = live ? undefined : await store.session(this.id);
      const state = stored?.incarnation ? 'closed' : 'idle';
      status = live || { state, queued: 0, pendingApprovals: [], usage: stored?.usage ?? noUsage() };
      return false;
    });
    return status;
  }

  on(listener: (event: SessionEvent) => void): () => void {
    const entry = (event: SessionEvent) => listener(event);
    this.#listeners.add(entry);
    return () => {
      this.#listeners.delete(entry);
      this.#restIfUnused();
    };
  }

  events(options?: EventsOptions): AsyncGenerator<SessionEvent, void> {
    return streamEvents(() => this.#backend.store(), this.id, options);
  }

  /** Ends the workflow once its queue is empty. Whoever has sent to it waits for that. */
  async close(): Promise<void> {
    refuseWithinTurn(this.id, 'close');
    // The run is noted before the signal, or a send that revived the session meanwhile would be waited for too.
    let runId: string | undefined;
    const noted = this.#operate(async () => {
      if (this.#attached) runId = (await this.#link.describe())?.runId;
      return false;
    });
    await Promise.all([noted, this.#ask('close')]);
    if (runId) await keepAlive(() => this.#link.ended(runId!));
    this.release();
  }

  /** Stops following the session for the listeners' sake, until the next operation. */
  release(): void {
    this.#released = true;
    this.#restIfUnused();
  }

  #restIfUnused(): void {
    if (!this.isIdle || (this.#listeners.size && !this.#released)) return;
    this.#follower.stop();
    if (this.#released) this.#attached = false;
  }

  #handle<T>(id: string, print: string | undefined, signal: AbortSignal | undefined, submit: Submit): AgentHandle<T> {
    let cancelled: { reason: unknown } | undefined;
    let settled = false;
    const cancel = (reason?: unknown) => {
      if (cancelled || settled) return;
      cancelled = { reason };
      this.cancel(id, reason).catch((error: unknown) => process.emitWarning(messageOf(error), 'LonghaulWarning'));
    };
    const onAbort = () => cancel(signal!.reason);
    if (print) this.#liveSends.add(id);
    const span = this.#owner.host?.telemetry.startTurn(print ? 'send' : 'compact', { sessionId: this.id, turnId: id });
    const final = this.#operate(
      (store) => (cancelled ? Promise.resolve(false) : submit(store, span?.traceparent)),
      id,
      print,
    )
      .then(async (stored) => {
        if (!stored) throw new AgentAbortError('CANCELLED', 'The operation was cancelled.', cancelled);
        return keepAlive(async () => toResult<T>(await this.#backend.store(), this.id, stored, cancelled?.reason));
      })
      .finally(() => {
        settled = true;
        this.#liveSends.delete(id);
        signal?.removeEventListener('abort', onAbort);
      });
    // This also keeps a cleared send that nobody awaits from bringing the process down.
    final.then(
      ({ ok, usage, error }) => span?.end({ status: ok ? 'ok' : 'error', usage, error }),
      (error: LonghaulError) => span?.end({ status: error instanceof AgentAbortError ? 'cancelled' : 'error', error }),
    );
    if (signal?.aborted) onAbort();
    else signal?.addEventListener('abort', onAbort);
    return { id, final, cancel };
  }

  /** Submits in call order, then waits for the outcome of `id`, and keeps the process alive meanwhile. */
  #operate(submit: Submit, id?: string, print?: string): Promise<StoredOutcome | undefined> {
    this.#operations++;
    this.#released = false;
    const submitted = this.#lastCall.then(async () => {
      const store = await this.#backend.store();
      await this.#owner.host?.prepare();
      await this.#follower.start(store);
      return { store, accepted: await submit(store) };
    });
    this.#lastCall = submitted.catch(() => {});
    return keepAlive(async () => {
      const { store, accepted } = await submitted;
      const stored = accepted && id ? await this.#follower.outcomeOf(id, print) : undefined;
      await this.#owner.host?.refresh(store);
      return stored;
    }).finally(() => {
      this.#operations--;
      this.#restIfUnused();
    });
  }

  /** Sends a signal that has an answer. There is none if the workflow is not running. */
  async #ask(name: string, fields: object = {}): Promise<unknown> {
    const id = randomUUID();
    const stored = await this.#operate((store) => this.#signal(store, name, { id, ...fields }), id);
    if (!stored?.outcome.error) return stored?.outcome.response;
    const { kind, code, message } = stored.outcome.error;
    throw kind === 'abort' ? new AgentAbortError(code.toUpperCase(), message) : new LonghaulError(code, message);
  }

  async #signal(store: Store, name: string, argument: object): Promise<boolean> {
    return (await this.#mayBeRunning(store)) && this.#link.signal(name, argument);
  }

  /** Spares an inline agent that has nothing running the start of a server. */
  async #mayBeRunning(store: Store): Promise<boolean> {
    if (!this.#owner.host || this.#attached) return true;
    return ((await store.session(this.id))?.state ?? 'closed') !== 'closed';
  }

  async #start(store: Store, name: string, argument: object): Promise<true> {
    const start = this.#owner.host ? {} : { agent: this.#owner.agent, params: this.#owner.params };
    await this.#link.signalWithStart(name, { ...argument, ...(await this.#attach(store)) }, start);
    return true;
  }

  async #attach(store: Store): Promise<{ host?: string }> {
    const host = await this.#owner.host?.attach(store);
    if (host && !this.#attached) await this.#link.forgetLastWorker();
    this.#attached = true;
    return { host };
  }
}
