import { sealOf } from '../client/seal.js';
import { seedFromContext } from '../client/seed.js';
import { LonghaulError, StoreFailure } from '../core/errors.js';
import { identityOf } from '../core/journal.js';
import type { ActivityInput, ActivityOutput } from '../core/steps.js';
import { addUsage, type Stats } from '../core/usage.js';
import { FinalFailure, requireAgent, type HostedAgent, type Services } from './context.js';
import { schemaProblem } from './output.js';

export async function openSession(
  { session, startedAt }: ActivityInput<'openSession'>,
  services: Services,
): Promise<ActivityOutput<'openSession'>> {
  const { store, agents, machine } = services;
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
    if (error instanceof StoreFailure) throw error;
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
    facts: { ...hosted?.facts, searchable: await services.isSearchable() },
    problem,
  };
}

export async function admitSend(
  input: ActivityInput<'admitSend'>,
  services: Services,
): Promise<ActivityOutput<'admitSend'>> {
  const { session, id, guarded, seal, schema } = input;
  const { store } = services;
  const {
    allowRemote = {},
    facts: { timeBudget },
  } = await requireAgent(services, session);
  const [known] = await store.outcomes(session.id, [id]);
  if (known) return { known: { id, fingerprint: known.fingerprint, outcome: known.outcome }, timeBudget };
  const remote = guarded && seal !== sealOf(store, session.id, id, guarded) ? guarded : { files: [] };
  const refusal = (what: string, option: string) =>
    `A remote send may not carry ${what} unless the agent sets allowRemote.${option}.`;
  const problem =
    (remote.files.length > 0 && !allowRemote.files && refusal('files by URL or reference', 'files')) ||
    (remote.providerOptions && !allowRemote.providerOptions && refusal('providerOptions', 'providerOptions')) ||
    (schema && schemaProblem(schema));
  return { problem, timeBudget };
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

export function tallySubAgents({ ids }: ActivityInput<'tallySubAgents'>, { store }: Services): Promise<Stats[]> {
  async function tally(id: string): Promise<Stats> {
    const { billed, subAgents } = await store.interruptSubAgent(id);
    return (await Promise.all(subAgents.map(tally))).reduce((total, below) => addUsage(total, below), billed);
  }
  return Promise.all(ids.map(tally));
}
