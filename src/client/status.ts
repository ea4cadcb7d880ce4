import { setTimeout as sleep } from 'node:timers/promises';
import { StoreFailure, type LonghaulError } from '../core/errors.js';
import type { SessionStatus, Stall, StatusForLibrary } from '../core/protocol.js';
import { noUsage } from '../core/usage.js';
import { summarise } from '../stores/catalogue.js';
import { isAtRest, type StoredSession } from '../stores/sessions.js';
import type { Store } from '../stores/store.js';
import type { Backend } from './connection.js';
import { Inspector, isActive, noWorkerReason } from './inspector.js';
import type { WorkflowLink } from './workflow-link.js';

const LOOK_EVERY_MS = 1000;
const RECONCILE_MS = 100;
const LOOKS_AT_DISAGREEMENT = 20;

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

/** A workflow that disagrees with the store, as after a restore, would give an answer that is out of date. */
async function askWorkflow(store: Store, link: WorkflowLink): Promise<SessionStatus | undefined> {
  for (let looks = 0; ; looks++) {
    // Read on both sides of the query, so that a session which is merely at work is not taken to disagree.
    const before = await store.session(link.sessionId);
    const live = await link.query<StatusForLibrary>('statusForLibrary');
    if (!live) return;
    const after = await store.session(link.sessionId);
    const seqOf = (stored?: StoredSession) => (stored?.incarnation === live.incarnation ? stored.seq : 0);
    const disagrees = seqOf(before) > live.seq || seqOf(after) < live.savedSeq;
    if (!disagrees || looks === LOOKS_AT_DISAGREEMENT) return store.expand(live.status);
    if (!looks) await link.signal('reconcile', {});
    await sleep(RECONCILE_MS);
  }
}

/** The workflow's own word, with what only shows from outside. If no worker answers for it, what the store has. */
export async function readStatus(backend: Backend, link: WorkflowLink, mayBeRunning: boolean): Promise<SessionStatus> {
  const store = await backend.store();
  if (!mayBeRunning) return storedStatus(await store.session(link.sessionId));

  const asked = askWorkflow(store, link).catch(async (error: LonghaulError) => {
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
    // At rest, the first send that nobody has read will be the active one.
    queued: Math.max(0, (stored.queued ?? 0) + (stored.unread?.count ?? 0) - Number(isAtRest(stored.state))),
    pendingApprovals,
    usage,
    ...(last && { last }),
    ...withStall(stalled),
  };
}
