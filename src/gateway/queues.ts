import { randomUUID } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import type { Backend } from '../client/connection.js';
import { idConflict } from '../client/follower.js';
import { WorkflowLink } from '../client/workflow-link.js';
import { LonghaulError } from '../core/errors.js';
import type { OperationList } from '../core/protocol.js';

interface Queue {
  /** `submitted` once Temporal has it. */
  entries: Map<string, { fingerprint?: string; submitted: boolean }>;
  reconciling?: Promise<void>;
}

const REMEMBERED_SESSIONS = 20_000;
/** With no worker the workflow's answer never comes, and a refusal must still be quick. */
const RECONCILE_WAIT_MS = 500;

/** Limits each session's queue by counting here, as only a worker can read the workflow's own, and there may be none. */
export class Queues {
  readonly #backend: Backend;
  readonly #limit: number;
  readonly #queues = new LRUCache<string, Queue>({ max: REMEMBERED_SESSIONS });

  constructor(backend: Backend, limit: number) {
    this.#backend = backend;
    this.#limit = limit;
  }

  /** Runs `submit` if the send has a place. A repeated send needs none. */
  async admit<T>(sessionId: string, id: string, fingerprint: string, submit: () => Promise<T>): Promise<T> {
    const { entries } = this.#queueOf(sessionId);
    if (await this.#refresh(sessionId, id)) return submit();
    const conflicts = () => entries.has(id) && entries.get(id)!.fingerprint !== fingerprint;
    if (conflicts()) await this.#reconcile(sessionId, this.#queueOf(sessionId));
    if (conflicts()) throw idConflict(id);
    const entry = entries.get(id) ?? this.#add(entries, id, fingerprint);
    try {
      const accepted = await submit();
      entries.set(id, Object.assign(entry, { submitted: true }));
      return accepted;
    } catch (error) {
      if (!entry.submitted) entries.delete(id);
      throw error;
    }
  }

  /** Keeps a place for as long as `work` takes. */
  async occupy<T>(sessionId: string, work: () => Promise<T>): Promise<T> {
    const [{ entries }, id] = [this.#queueOf(sessionId), randomUUID()];
    await this.#refresh(sessionId, id);
    this.#add(entries, id);
    return work().finally(() => entries.delete(id));
  }

  forget(sessionId: string): void {
    this.#queues.delete(sessionId);
  }

  #queueOf(sessionId: string): Queue {
    if (!this.#queues.has(sessionId)) this.#queues.set(sessionId, { entries: new Map() });
    return this.#queues.get(sessionId)!;
  }

  /** The check and the taking are one synchronous step, so a burst cannot slip between them. */
  #add(entries: Queue['entries'], id: string, fingerprint?: string) {
    if (entries.size >= this.#limit) {
      const message = `The session has ${this.#limit} unfinished operations. Retry when one has finished, or clear the queue.`;
      throw new LonghaulError('QUEUE_FULL', message);
    }
    const entry = { fingerprint, submitted: false };
    entries.set(id, entry);
    return entry;
  }

  /** Drops what has finished, and returns whether `id` has. */
  async #refresh(sessionId: string, id: string): Promise<boolean> {
    const queue = this.#queueOf(sessionId);
    const store = await this.#backend.store();
    const finished = await store.outcomes(sessionId, [id, ...queue.entries.keys()]);
    for (const outcome of finished) queue.entries.delete(outcome.id);
    if (queue.entries.size >= this.#limit) {
      queue.reconciling ??= this.#reconcile(sessionId, queue).finally(() => (queue.reconciling = undefined));
      await queue.reconciling;
    }
    return finished.some((outcome) => outcome.id === id);
  }

  /** A workflow that was terminated, or deleted elsewhere, leaves no outcomes. */
  async #reconcile(sessionId: string, { entries }: Queue): Promise<void> {
    const submitted = [...entries].filter(([, entry]) => entry.submitted);
    try {
      const list = await new WorkflowLink(this.#backend, sessionId).query<OperationList>('operations', {
        timeoutMs: RECONCILE_WAIT_MS,
      });
      const pending = new Set(list?.pending.map(({ id }) => id));
      for (const [id] of submitted) if (!pending.has(id)) entries.delete(id);
    } catch {
      // Nothing is known, so the count stands.
    }
  }
}
