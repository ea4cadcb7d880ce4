import { condition } from '@temporalio/workflow';
import type { Failure } from '../core/protocol.js';
import type { LiveSession } from './live-session.js';
import { isPaused } from './waits.js';

export const OUT_OF_TIME: Failure = {
  kind: 'model',
  code: 'budget',
  message: 'The time budget is used up. Raise budget.time to carry on.',
};

export function timeLeft({ state }: LiveSession): number {
  const { facts, turn, workedMs, workingSince = Date.now() } = state;
  if (!facts.timeBudget) return Infinity;
  const used = facts.timeBudget.per === 'session' ? workedMs : (turn?.workedMs ?? 0);
  return facts.timeBudget.ms - used - (Date.now() - workingSince);
}

export function stopClock({ state }: LiveSession, turn = state.turn): void {
  const worked = Date.now() - (state.workingSince ?? Date.now());
  state.workingSince = undefined;
  state.workedMs += worked;
  if (turn) turn.workedMs += worked;
}

/** Counts the time in which the turn or any of its sub-agents works, and ends the turn when that is used up. */
export async function enforceTimeBudget(session: LiveSession): Promise<never> {
  const { state } = session;
  const isWorking = () => !!state.turn && !state.turn.ending && !state.queue[0]!.abort && !isPaused(state.turn.batch);
  for (;;) {
    await condition(() => !!state.facts.timeBudget && isWorking());
    const { turn } = state;
    if (!turn) continue;
    state.workingSince = Date.now();
    const hasPaused = () => state.turn !== turn || !isWorking();
    const paused = await condition(hasPaused, Math.max(1, timeLeft(session)), { summary: 'Time budget' });
    stopClock(session, turn);
    if (!paused && !hasPaused() && timeLeft(session) <= 0) state.queue[0]!.abort = OUT_OF_TIME;
  }
}
