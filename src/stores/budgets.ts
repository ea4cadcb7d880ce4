import type { Allowance } from '../core/budget.js';
import type { SessionRef } from '../core/journal.js';
import { SUB_AGENT_SEND_ID } from '../core/protocol.js';
import type { Stats } from '../core/usage.js';
import { lock, lockParent, saveQuietly, type Spent, type StoredSession } from './sessions.js';
import type { Sql } from './sql.js';

const NOTHING: Spent = { tokens: 0, usd: 0, steps: 0 };

/** A session and the ones above it. Locks are always taken upwards, so they cannot deadlock. */
function* lockLineage(ref: SessionRef): Sql<StoredSession[]> {
  const lineage = [yield* lock(ref)];
  for (let parent; (parent = yield* lockParent(lineage.at(-1)!));) lineage.push(parent);
  return lineage;
}

export interface Standing {
  /** The first limit of this session, or of one above it, that is used up. */
  exhausted?: { name: keyof Spent; limit: number };
  hasDollarLimit: boolean;
  /** It is at work for a turn that has ended, and so outside that turn's budget. */
  isOrphan: boolean;
}

/** Records a session's own budget where its sub-agents find it, on whichever worker they run, and checks them all. */
export function* checkBudgets(ref: SessionRef, own: Allowance | undefined): Sql<Standing> {
  const lineage = yield* lockLineage(ref);
  const session = lineage[0]!;
  if (JSON.stringify(session.budget) !== JSON.stringify(own)) {
    const { usage } = session;
    session.spent ??= { send: NOTHING, session: { tokens: usage.in + usage.out, usd: usage.cost ?? 0, steps: 0 } };
    yield* saveQuietly(Object.assign(session, { budget: own }));
  }
  const limits = lineage.flatMap(({ budget, spent }) =>
    (['tokens', 'usd', 'steps'] as const).flatMap((name) => {
      const limit = budget?.[name];
      return limit === undefined ? [] : { name, limit, used: spent![budget!.per][name] };
    }),
  );
  return {
    exhausted: limits.find(({ used, limit }) => used >= limit),
    isOrphan: !!lineage.at(-1)!.nest && lineage.at(-1)!.turn?.id === SUB_AGENT_SEND_ID,
    hasDollarLimit: limits.some(({ name }) => name === 'usd'),
  };
}

/** Counts at once, and not at the commit, so that agents running side by side see each other's spending. */
export function* charge(ref: SessionRef, usage: Stats, steps: number): Sql<void> {
  const add = (spent: Spent): Spent => ({
    tokens: spent.tokens + usage.in + usage.out,
    usd: spent.usd + (usage.cost ?? 0),
    steps: spent.steps + steps,
  });
  for (const session of yield* lockLineage(ref)) {
    const { spent } = session;
    if (spent)
      yield* saveQuietly(Object.assign(session, { spent: { send: add(spent.send), session: add(spent.session) } }));
  }
}

export function resetSendBudget(session: StoredSession): void {
  if (session.spent) session.spent.send = NOTHING;
}
