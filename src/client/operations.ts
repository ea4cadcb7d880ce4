import { messageOf, type LonghaulError } from '../core/errors.js';
import type { SessionEvent } from '../core/events.js';
import { isRecord } from '../core/json.js';
import type { StoredOutcome } from '../stores/outcomes.js';
import type { Store } from '../stores/store.js';
import type { Backend } from './connection.js';
import { callListener, Follower, type Expected } from './follower.js';
import { keepAlive } from './keep-alive.js';
import { noteOwnSignal } from './own-signals.js';
import { AgentAbortError, describeOutcome, unlessCancelled, type AgentHandle } from './results.js';
import type { Telemetry } from './telemetry.js';
import { hasWorker } from './workers.js';
import type { WorkflowLink } from './workflow-link.js';

/** What an inline agent adds to a session client. */
export interface LocalHost {
  readonly telemetry: Telemetry;
  /** Called before every operation: seeds a new session. */
  prepare(): Promise<void>;
  /** Makes this process ready to run the session, and returns its activity queue. */
  attach(): string;
  /** Called before any result is handed out. */
  refresh(store: Store): Promise<void>;
  /** Called when the session has closed. */
  release(): void;
}

export type Listeners = Set<(event: SessionEvent) => void>;

/** Sends an operation's signal. Returns false if there is no workflow to wait for. */
export type Submit = (store: Store, traceparent?: string) => Promise<boolean>;

/** One object's calls to a session: it submits them in call order, follows them, and keeps the process alive for them. */
export class Operations {
  /** Whether this object has sent work to the session. */
  attached = false;
  /** Its sends whose turns have not been seen to end, oldest first. */
  readonly liveSends = new Set<string>();
  readonly #backend: Backend;
  readonly #link: WorkflowLink;
  readonly #host?: LocalHost;
  readonly #listeners: Listeners;
  readonly #follower: Follower;
  #lastCall: Promise<unknown> = Promise.resolve();
  #pending = 0;
  #released = false;

  constructor(backend: Backend, link: WorkflowLink, listeners: Listeners, host?: LocalHost) {
    this.#backend = backend;
    this.#link = link;
    this.#listeners = listeners;
    this.#host = host;
    this.#follower = new Follower(link, {
      onEvent: (event) => {
        if (event.type === 'turn:end') this.liveSends.delete(event.turnId);
        for (const listener of listeners) callListener(listener, event);
      },
      hasListener: () => listeners.size > 0,
      onOutcome: (id) => this.liveSends.delete(id),
      hasWorker: async () => !!host || hasWorker(backend),
      // The process that attached after this one has left, so the session comes back.
      onStranded: async () => {
        if (host && this.attached) await link.signal('attach', { host: host.attach() });
      },
    });
  }

  get isIdle(): boolean {
    return this.#pending === 0;
  }

  listen(listener: (event: SessionEvent) => void): () => void {
    const entry = (event: SessionEvent) => listener(event);
    this.#listeners.add(entry);
    this.#follower.listenFromNow();
    // An inline agent follows from its first operation, so that a listener alone opens nothing.
    if (!this.#host) this.run(async () => {}).catch(() => {});
    return () => {
      this.#listeners.delete(entry);
      this.#restIfUnused();
    };
  }

  /** Stops following the session for the listeners' sake, until the next operation. */
  release(): void {
    this.#released = true;
    this.#restIfUnused();
  }

  /** For a call that has just been made, and whose signal changes the course of the active turn. */
  noteUrgentSignal(): void {
    noteOwnSignal(this.#link.sessionId, this.#lastCall);
  }

  /** Forgets the place in the log, which a deleted session starts again. */
  rewind(): void {
    this.#follower.rewind();
  }

  /** Runs `ordered` after every earlier call's, and then `unordered`, which later calls do not wait for. */
  run<T>(ordered: (store: Store) => Promise<T>): Promise<T>;
  run<T, R>(ordered: (store: Store) => Promise<T>, unordered: (value: T) => Promise<R>): Promise<R>;
  run(ordered: (store: Store) => Promise<unknown>, unordered = async (value: unknown) => value): Promise<unknown> {
    this.#pending++;
    this.#released = false;
    const submitted = this.#lastCall.then(async () => {
      const store = await this.#backend.store();
      await this.#host?.prepare();
      await this.#follower.start(store);
      return { store, value: await ordered(store) };
    });
    this.#lastCall = submitted.catch(() => {});
    return keepAlive(async () => {
      const { store, value } = await submitted;
      const result = await unordered(value);
      // A result that the workflow gave in the store's place must not wait for the store.
      if (!(isRecord(result) && result.isUnsaved)) await this.#host?.refresh(store);
      return result;
    }).finally(() => {
      this.#pending--;
      this.#restIfUnused();
    });
  }

  /** Runs `signal`, which cancels the operation `id`, after every earlier call's ordered part. It needs no store. */
  async cancel(id: string | undefined, signal: (store: Store) => Promise<unknown>): Promise<void> {
    const signalled = this.#lastCall.then(async () => signal(await this.#backend.store()));
    this.#lastCall = signalled.catch(() => {});
    this.noteUrgentSignal();
    await keepAlive(() => signalled);
    this.#follower.doom(id, { kind: 'abort', code: 'cancelled', message: 'The operation was cancelled.' });
  }

  outcome(submit: Submit, expected: Expected): Promise<StoredOutcome | undefined> {
    return this.run(submit, async (accepted) => (accepted ? this.#follower.outcomeOf(expected) : undefined));
  }

  /** A send has a fingerprint, and a compaction has none. */
  handle<T>(
    expected: Expected,
    submit: Submit,
    signalCancel: (reason: unknown) => Promise<void>,
    signal?: AbortSignal,
  ): AgentHandle<T> {
    const { id, fingerprint } = expected;
    const { sessionId } = this.#link;
    let cancelled: { reason: unknown } | undefined;
    let settled = false;
    const cancel = (reason?: unknown) => {
      if (cancelled || settled) return;
      cancelled = { reason };
      signalCancel(reason).catch((error: unknown) => process.emitWarning(messageOf(error), 'LonghaulWarning'));
    };
    const onAbort = () => cancel(signal!.reason);
    if (fingerprint) this.liveSends.add(id);
    const span = this.#host?.telemetry.startTurn(fingerprint ? 'send' : 'compact', { sessionId, turnId: id });
    const final = keepAlive(async () => {
      const stored = await this.outcome(async (store) => !cancelled && submit(store, span?.traceparent), expected);
      if (!stored) throw new AgentAbortError('CANCELLED', 'The operation was cancelled.', cancelled);
      return unlessCancelled<T>(
        await describeOutcome(await this.#backend.store(), sessionId, stored),
        cancelled?.reason,
      );
    }).finally(() => {
      settled = true;
      this.liveSends.delete(id);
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

  #restIfUnused(): void {
    if (!this.isIdle || (this.#listeners.size && !this.#released)) return;
    this.#follower.stop();
    if (this.#released) this.attached = false;
  }
}
