import { setTimeout as sleep } from 'node:timers/promises';
import { StoreFailure, type LonghaulError } from '../core/errors.js';
import type { SessionStatus, Stall } from '../core/protocol.js';
import { noUsage } from '../core/usage.js';
import { summarise } from '../stores/catalogue.js';
import { isAtRest, type StoredSession } from '../stores/sessions.js';
import type { Store } from '../stores/store.js';
import type { Backend } from './connection.js';
import { Inspector, isActive, noWorkerReason } from './inspector.js';
import type { WorkflowLink } from './workflow-link.js';

const LOOK_EVERY_MS = 1000;

/** Settles as `work` does, unless `look`, which is called each second meanwhile, finds something first. */
export async function unlessFound<T, Found>(
  work: Promise<T>,
  look: () => Promise<Found | undefined>,
): Promise<T | Found> {
  const done = new AbortController();
  async function keepLooking(): Promise<Found> {
    for (;;) {
      await sleep(LOOK_EVERY_MS, undefined, { signal: done.signal });
      const found = await look();
      if (found !== undefined) return found;
    }
  }
  return Promise.race([work, keepLooking()]).finally(() => done.abort());
}

async function lookAt(backend: Backend, link: WorkflowLink) {
  const store = await backend.store();
  const [workflow, stored] = await Promise.all([link.describe(), store.session(link.sessionId)]);
  return { workflow, stored, stalled: workflow && (await new Inspector(backend).stallOf(workflow, stored)) };
}

/** Why nothing would answer a signal or a query now, if that is so. */
export const findStall = async (backend: Backend, link: WorkflowLink): Promise<Stall | undefined> =>
  (await lookAt(backend, link)).stalled;

/** The workflow's own word, with what only shows from outside. If no worker answers for it, what the store has. */
export async function readStatus(backend: Backend, link: WorkflowLink, mayBeRunning: boolean): Promise<SessionStatus> {
  const store = await backend.store();
  if (!mayBeRunning) return storedStatus(await store.session(link.sessionId));

  const asked = link.query<SessionStatus>('status').catch(async (error: LonghaulError) => {
    if (error.code !== 'NO_WORKER') throw error;
    const stored = await store.session(link.sessionId);
    const reason = noWorkerReason(stored, backend.settings.taskQueue);
    return storedStatus(stored, { reason, since: new Date(stored?.updatedAt ?? Date.now()).toISOString() });
  });
  const live = await unlessFound(asked, async () => {
    const { workflow, stored, stalled } = await lookAt(backend, link);
    const isResting = workflow && !workflow.hasWork && stored && !isActive(stored);
    return stalled || isResting ? storedStatus(stored, stalled) : undefined;
  });
  if (live && isAtRest(live.state)) return live;
  if (live) return { ...live, ...withStall((await findStall(backend, link)) ?? live.stalled) };

  const stored = await store.session(link.sessionId);
  const { last, usage } = storedStatus(stored && (await new Inspector(backend).inspect(stored)));
  return {
    state: stored?.incarnation ? 'closed' : 'idle',
    queued: 0,
    pendingApprovals: [],
    usage,
    ...(last && { last }),
  };
}

/** Resolves as `work` does, or to the workflow's word alone as soon as the store is seen to be in trouble. */
export async function despiteStoreTrouble(
  store: Store,
  link: WorkflowLink,
  work: Promise<SessionStatus>,
): Promise<SessionStatus> {
  const answer = await unlessFound(
    work.catch((error: unknown) => (error instanceof StoreFailure ? error.message : Promise.reject(error))),
    async () => store.health.trouble,
  );
  if (typeof answer !== 'string') return answer;
  const live = await link.query<SessionStatus>('status');
  return live ? { ...live, stalled: live.stalled ?? { reason: answer, since: new Date().toISOString() } } : work;
}

const withStall = (stalled: Stall | undefined) => stalled && { stalled };

function storedStatus(stored: StoredSession | undefined, stalled?: Stall): SessionStatus {
  if (!stored)
    return {
      state: stalled ? 'running' : 'idle',
      queued: 0,
      pendingApprovals: [],
      usage: noUsage(),
      ...withStall(stalled),
    };
  const { state, pendingApprovals, usage, last } = summarise(stored);
  const hasNeverRun = state === 'closed' && !stored.incarnation;
  return {
    state: hasNeverRun ? 'idle' : state,
    queued: stored.queued ?? 0,
    pendingApprovals,
    usage,
    ...(last && { last }),
    ...withStall(stalled),
  };
}
