import { sealOf } from '../client/seal.js';
import { seedFromContext } from '../client/seed.js';
import { LonghaulError } from '../core/errors.js';
import { identityOf } from '../core/journal.js';
import type { ActivityInput, ActivityOutput } from '../core/steps.js';
import { FinalFailure, requireAgent, type HostedAgent, type Services } from './context.js';
import { schemaProblem } from './output.js';

export async function openSession(
  { session, startedAt }: ActivityInput<'openSession'>,
  { store, agents, machine }: Services,
): Promise<ActivityOutput<'openSession'>> {
  if (session.parent && !(await store.session(session.parent)))
    throw new FinalFailure('refused', 'The parent session was deleted.');
  const before = await store.session(session.id);
  // The agent and its params are fixed once the session has a conversation.
  const identity = identityOf(before?.nextPosition || (before?.agent && before.seed) ? before : session);
  const ref = { ...session, ...identity };
  let hosted: HostedAgent | undefined;
  let problem: string | undefined;
  try {
    hosted = await agents.find(ref);
    if (hosted?.registry.executable().some(({ pinned }) => pinned)) ref.machine = identity.machine ??= machine;
    if (hosted?.contextStore) await seedFromContext(store, ref, hosted.contextStore);
  } catch (error) {
    if (!(error instanceof FinalFailure || error instanceof LonghaulError)) throw error;
    problem = error.message;
  }
  const stored = await store.openSession(ref, startedAt);
  if (!hosted && !identity.agent && !stored.nextPosition) problem ??= 'The start argument names no "agent".';
  const { revived, epoch, usage, workedMs = 0, sealed: step } = stored;
  const messages = await store.conversation(session.id, stored);
  return {
    storeId: store.id,
    identity,
    revived,
    epoch,
    usage,
    step,
    messages,
    workedMs,
    facts: hosted?.facts ?? {},
    problem,
  };
}

export async function admitSend(
  { session, id, guarded, seal, schema }: ActivityInput<'admitSend'>,
  services: Services,
): Promise<ActivityOutput<'admitSend'>> {
  const { store } = services;
  const [known] = await store.outcomes(session.id, [id]);
  if (known) return { known: { id, fingerprint: known.fingerprint, outcome: known.outcome } };
  if (guarded && seal !== sealOf(store, session.id, id, guarded)) {
    const { allowRemote = {} } = await requireAgent(services, session);
    const refuse = (what: string, option: string) => ({
      problem: `A remote send may not carry ${what} unless the agent sets allowRemote.${option}.`,
    });
    if (guarded.files.length && !allowRemote.files) return refuse('files by URL or reference', 'files');
    if (guarded.providerOptions && !allowRemote.providerOptions) return refuse('providerOptions', 'providerOptions');
  }
  return { problem: schema && schemaProblem(schema) };
}

export async function interruptStep(
  { journal, ...step }: ActivityInput<'interruptStep'>,
  { store }: Services,
): Promise<ActivityOutput<'interruptStep'>> {
  await store.applyJournal(step.session, journal);
  return store.interruptStep(step);
}

export function saveSession({ session, journal }: ActivityInput<'saveSession'>, { store }: Services): Promise<void> {
  return store.applyJournal(session, journal);
}
