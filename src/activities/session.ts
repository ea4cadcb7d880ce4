import { sealOf } from '../client/seal.js';
import type { ActivityInput, ActivityOutput } from '../core/steps.js';
import { FinalFailure, type Services } from './context.js';

export async function openSession(
  { session, startedAt }: ActivityInput<'openSession'>,
  { store, agents }: Services,
): Promise<ActivityOutput<'openSession'>> {
  const stored = await store.openSession(session, startedAt);
  const { agent, params, revived, epoch, usage } = stored;
  const opened = {
    agent,
    params,
    revived,
    epoch,
    usage,
    step: stored.sealed,
    messages: await store.conversation(session.id, stored),
  };
  try {
    const hosted = await agents.find({ ...session, agent, params });
    const isOrphan = !hosted && !agent && !stored.nextPosition;
    return { ...opened, model: hosted?.model, problem: isOrphan ? 'The start argument names no "agent".' : undefined };
  } catch (error) {
    if (error instanceof FinalFailure) return { ...opened, problem: error.message };
    throw error;
  }
}

export async function admitSend(
  { session, id, guarded, seal }: ActivityInput<'admitSend'>,
  { store }: Services,
): Promise<ActivityOutput<'admitSend'>> {
  const [known] = await store.outcomes(session.id, [id]);
  if (known) return { known: { id, fingerprint: known.fingerprint, outcome: known.outcome } };
  if (!guarded || seal === sealOf(store, session.id, id, guarded)) return {};
  return { problem: 'A remote send may not carry providerOptions, or files by URL or reference.' };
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
