// The actions that Temporal Cloud would bill for steps that stream for as long as a real model does.
import { setTimeout as sleep } from 'node:timers/promises';
import { TOKEN_GAP_MS } from '../clock.mjs';
import { actions } from '../rig.mjs';
import { sum } from '../statistics.mjs';
import { timeTurns } from './steps.mjs';

/** The server publishes its counters once a second, and a session may still be saved after its answer. */
const SETTLE_MS = 1500;

/** Returns what `work` returns, with the actions of each type that the side was billed for it. */
export async function countActions(side, work) {
  const read = () => sleep(SETTLE_MS).then(() => actions(side.namespace));
  const before = await read();
  const result = await work();
  const added = Object.entries(await read()).map(([type, count]) => [type, count - (before[type] ?? 0)]);
  const byType = Object.fromEntries(added.filter(([, count]) => count));
  if (!Object.keys(byType).length) throw new Error(`Temporal counted no actions in the namespace ${side.namespace}`);
  return { result, byType, total: sum(Object.values(byType)) };
}

/** A turn of one step and one of three, each in a new session. What the two have in common is their start and end. */
export async function streamingActions(side) {
  const turnOf = (steps) => countActions(side, () => timeTurns(side, { steps, stepTokens: 8000 / TOKEN_GAP_MS }));
  const [short, long] = [await turnOf(1), await turnOf(3)];
  const step = (long.total - short.total) / 2;
  return { step, turn: short.total - step, byType: long.byType };
}
