import { guardedPartsOf } from '../core/requests.js';
import { dispatch } from './dispatch.js';
import type { LiveSession } from './live-session.js';
import type { Operation } from './state.js';
import { timeLeft } from './time-budget.js';

/** Most sends need no check. The rest cost one activity, before anything is committed. */
export async function admit(session: LiveSession, operation: Operation): Promise<boolean> {
  const { id, request = {} } = operation;
  const { seal, schema, options, message = '' } = request;
  const guarded = guardedPartsOf({ message, options });
  const mayBeKnown = operation.mayRepeat && session.state.hasOlderOutcomes;
  // A time budget that is used up may have been raised since.
  if (!guarded && !schema && !mayBeKnown && timeLeft(session) > 0) return true;
  const checked = await dispatch(
    session,
    'admitSend',
    { session: session.ref, id, guarded, seal, schema },
    { needs: 'agent', summary: `Check send ${id}`, abandonIf: () => !!operation.abort },
  );
  if (operation.abort) return false;
  const { known, problem } = checked.done ? checked.value : { problem: checked.failure?.message };
  if (checked.done) session.state.facts.timeBudget = checked.value.timeBudget;
  if (known) {
    const repeats = known.fingerprint === operation.fingerprint;
    session.remember(repeats ? operation : { id }, known);
    if (!repeats) session.turnAway(operation, `id "${id}" was used for something else`);
  } else if (problem) {
    session.turnAway(operation, problem);
  }
  return checked.done && !known && !problem;
}
