import { lazily } from '../client/connection.js';
import type { LocalHost } from '../client/operations.js';
import { restoreSession, seedFromContext } from '../client/seed.js';
import { SessionClient } from '../client/session-client.js';
import type { Telemetry } from '../client/telemetry.js';
import type { SessionEvent } from '../core/events.js';
import type { Message } from '../core/messages.js';
import type { Store } from '../stores/store.js';
import type { ConfiguredAgent } from './configured-agent.js';
import type { InlineHost } from './inline-hosts.js';
import { Runtime } from './runtime.js';

/** One session of an inline agent: its client, its place in this process's host, and a mirror of its conversation. */
export class InlineSession implements LocalHost, InlineHost {
  readonly client: SessionClient;
  readonly telemetry: Telemetry;
  readonly prepare: () => Promise<void>;
  messages: Message[];
  readonly agent: ConfiguredAgent;
  readonly #runtime: Runtime;
  #refreshes: Promise<unknown> = Promise.resolve();

  constructor(agent: ConfiguredAgent, id: string, listeners: Set<(event: SessionEvent) => void>, restored?: Message[]) {
    this.agent = agent;
    this.#runtime = Runtime.for(agent.config.runtime);
    this.telemetry = agent.telemetry;
    this.messages = restored ?? [];
    this.client = new SessionClient(this.#runtime, id, { host: this }, listeners);
    this.prepare = lazily(async () => {
      const store = await this.#runtime.store();
      if (restored) await restoreSession(store, { id }, restored);
      else if (agent.contextStore) await seedFromContext(store, { id }, agent.contextStore);
    });
  }

  attach(): string {
    this.#runtime.inlineHosts.add(this.client.sessionId, this);
    return this.#runtime.hostQueue;
  }

  /** One at a time, or a slow read could put an older conversation over a newer one. */
  refresh(store: Store): Promise<void> {
    const id = this.client.sessionId;
    const refreshed = this.#refreshes.then(async () => {
      const stored = await store.session(id);
      const { conversations } = await this.#runtime.services();
      this.messages = stored ? await conversations.read(id, stored) : [];
    });
    this.#refreshes = refreshed.catch(() => {});
    return refreshed;
  }

  rest(): void {
    this.client.operations.release();
  }

  release(): void {
    this.client.operations.release();
    if (this.client.operations.isIdle) this.#runtime.inlineHosts.remove(this.client.sessionId, this);
  }
}
