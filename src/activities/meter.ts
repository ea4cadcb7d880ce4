import type { SessionRef } from '../core/journal.js';
import type { Stats } from '../core/usage.js';
import { unpricedProblem, type ModelChoice } from '../providers/prices.js';
import type { Store } from '../stores/store.js';
import { FinalFailure, type HostedAgent } from './context.js';
import { persist } from './persist.js';

export interface Meter {
  /** Throws if a budget does not allow a request to this model. */
  admit(choice: ModelChoice): Promise<void>;
  charge(usage: Stats, steps: number): Promise<void>;
}

/** Nothing, and so no cost, for a session that no budget can cover. */
export function meterFor(store: Store, session: SessionRef, agent: HostedAgent): Meter | undefined {
  // An agent with sub-agents must also tell them when its budget has been taken away.
  if (!agent.allowance && !session.parent && !agent.registry.local().some((tool) => 'subAgent' in tool)) return;
  return {
    async admit(choice) {
      const { exhausted, hasDollarLimit, isOrphan } = await persist(() => store.checkBudgets(session, agent.allowance));
      if (isOrphan) throw new FinalFailure('terminated', 'The turn that called this sub-agent has ended.');
      const unpriced = hasDollarLimit && unpricedProblem(choice, agent.prices);
      if (unpriced) throw new FinalFailure('unknown_price', unpriced);
      if (!exhausted) return;
      const { name, limit } = exhausted;
      throw new FinalFailure('budget', `The budget of ${limit} ${name} is used up. Raise budget.${name} to carry on.`);
    },
    charge: (usage, steps) => persist(() => store.charge(session, usage, steps)),
  };
}
