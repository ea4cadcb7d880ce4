import type { SessionIdentity } from './journal.js';
import { canonicalJson } from './json.js';
import type { StartRequest } from './protocol.js';

/** Whose session a caller takes it to be. What is absent may be anything. */
export type Owner = Pick<StartRequest, 'agent' | 'params'> & { isInline?: boolean };

/** A caller who expects another agent or tenant must not get this session's conversation. Ends "The session …". */
export function ownerProblem({ agent, params, isInline }: Owner, actual: SessionIdentity): string | undefined {
  const differs = (expected: unknown, found: unknown) =>
    expected !== undefined && canonicalJson(expected) !== canonicalJson(found);
  if (isInline ? actual.agent : differs(agent, actual.definition ?? actual.agent))
    return `belongs to ${actual.agent ? `the agent "${actual.agent}"` : 'an inline agent'}`;
  return differs(params, actual.params) ? 'was started with other params' : undefined;
}
