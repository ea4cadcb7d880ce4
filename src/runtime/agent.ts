import { randomUUID } from 'node:crypto';
import type { EventsOptions } from '../client/event-stream.js';
import type { AgentHandle } from '../client/results.js';
import { SessionClient } from '../client/session-client.js';
import type { CompactionConfig } from '../core/compaction.js';
import { toMilliseconds, type Duration } from '../core/duration.js';
import { LonghaulError } from '../core/errors.js';
import type { SessionEvent } from '../core/events.js';
import type { AgentSession, MessageMetadata } from '../core/messages.js';
import type { SessionStatus } from '../core/protocol.js';
import type { RequestOptions } from '../core/provider.js';
import { pickRequestOptions } from '../core/requests.js';
import type { Store } from '../stores/store.js';
import { ConfiguredAgent, type AgentConfig } from './agent-config.js';
import { Runtime } from './runtime.js';

export interface SendMessageOptions extends RequestOptions {
  /** The same id again, however much later, starts nothing and yields the first result. */
  id?: string;
  /** Counted from the moment that the session accepts the send. */
  timeout?: Duration;
  metadata?: MessageMetadata;
  signal?: AbortSignal;
}

/** An agent whose provider and tools live in this process, and whose session outlives it. */
export class Agent {
  readonly #hosted: ConfiguredAgent;
  readonly #runtime: Runtime;
  readonly #session: SessionClient;

  constructor(config: AgentConfig) {
    this.#hosted = new ConfiguredAgent(config);
    this.#runtime = Runtime.for(config.runtime);
    const host = { attach: (store: Store) => this.#attach(store), refresh: async () => {} };
    this.#session = new SessionClient(this.#runtime, config.sessionId ?? randomUUID(), { host });
  }

  get sessionId(): string {
    return this.#session.id;
  }

  /** Queues a turn. Turns run first in, first out. */
  send(message: string, options: SendMessageOptions = {}): AgentHandle {
    const { id, metadata, signal } = options;
    const timeout = options.timeout === undefined ? undefined : toMilliseconds(options.timeout, '"timeout"');
    return this.#session.send({ message, id, metadata, timeout, options: pickRequestOptions(options) }, signal);
  }

  /** Calls back with each event from the next operation on. Returns a function that unsubscribes. */
  on(listener: (event: SessionEvent) => void): () => void {
    return this.#session.on(listener);
  }

  /** The session's events, stored and live, from any process. */
  events(options?: EventsOptions): AsyncGenerator<SessionEvent, void> {
    return this.#session.events(options);
  }

  /** Ends the active turn once its tool calls have finished. Resolves to whether there was one. */
  stop(): Promise<boolean> {
    return this.#session.stop();
  }

  /** Drops the queued operations, and resolves to their number. The active turn goes on. */
  clear(): Promise<number> {
    return this.#session.clear();
  }

  /** The conversation as it is when everything queued before this call has finished. */
  snapshot(): Promise<AgentSession> {
    return this.#session.snapshot();
  }

  status(): Promise<SessionStatus> {
    return this.#session.status();
  }

  /** Moves the session to this process, and resolves to the handles of its unfinished sends. */
  resume(): Promise<AgentHandle<unknown>[]> {
    return this.#session.resume();
  }

  setCompaction(config: CompactionConfig): void {
    if (typeof config?.compact !== 'function') {
      throw new LonghaulError(
        'INVALID_OPTION',
        'setCompaction() needs a compact() function, as promptCompactor() has.',
      );
    }
    this.#hosted.compaction = config;
  }

  /** Compacts the conversation after the queued work. Resolves to false if no compaction is set. */
  async compact(options?: { signal?: AbortSignal }): Promise<boolean> {
    return !!this.#hosted.compaction && this.#session.compact(options);
  }

  /** Lets queued work finish, ends the workflow and frees this object. A later send revives the session. */
  async close(): Promise<void> {
    await this.#session.close();
    const { inlineAgents } = this.#runtime;
    if (this.#session.isIdle && inlineAgents.get(this.sessionId) === this.#hosted) inlineAgents.delete(this.sessionId);
  }

  async #attach(store: Store): Promise<string> {
    const owner = (await store.session(this.sessionId))?.agent;
    if (owner) {
      const message = `Session "${this.sessionId}" belongs to the named agent "${owner}". Choose another sessionId.`;
      throw new LonghaulError('SESSION_EXISTS', message);
    }
    this.#runtime.inlineAgents.set(this.sessionId, this.#hosted);
    return this.#runtime.hostQueue;
  }
}
