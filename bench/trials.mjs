// What `compare.mjs` runs, in this order.
import { OURS, PLUGINS, POSTGRES_PEERS } from './sides.mjs';
import { streamingActions } from './trials/actions.mjs';
import { storeBytes } from './trials/bytes.mjs';
import { distance, stepTime, throughput, timeTurns } from './trials/steps.mjs';
import { mostStreams } from './trials/streams.mjs';
import { firstToken, stream, tokenDelay } from './trials/tokens.mjs';

// Warm-ups are untimed, and let V8 compile each side's code.
const fewSteps = (side) => timeTurns(side, { steps: 10 }, 5);
const fewTokens = (side) => stream(side, 20);

const steps = { sides: [...PLUGINS, ...POSTGRES_PEERS, ...OURS, 'bare', 'tuned'], warmUp: throughput };
const tokens = { sides: [...PLUGINS, ...OURS], warmUp: fewTokens };
const counts = { once: true, together: true };

/**
 * `measure(side)` returns a trial's figures. `store` is as `startSide` takes it. A trial runs in every round unless it
 * is `once`, and on one side at a time unless it is `together`, which suits those that count and do not time.
 */
export const TRIALS = {
  long: { ...steps, measure: stepTime({ steps: 100 }) },
  short: { ...steps, measure: stepTime({ steps: 20 }) },
  busy: { ...steps, measure: throughput },
  real: { ...steps, measure: stepTime({ steps: 5, thinkMs: 300 }) },
  delay: { ...tokens, measure: tokenDelay },
  delayPostgres: { ...tokens, sides: OURS, store: 'postgres', measure: tokenDelay },
  first: { ...tokens, measure: firstToken },
  distance: { sides: [...POSTGRES_PEERS, ...OURS], store: 'proxied', once: true, warmUp: fewSteps, measure: distance },
  actions: { ...counts, sides: [...PLUGINS, ...OURS], measure: streamingActions },
  bytes: { ...counts, sides: OURS, warmUp: fewTokens, measure: storeBytes },
  bytesPostgres: { ...counts, sides: OURS, store: 'postgres', warmUp: fewTokens, measure: storeBytes },
  // This overloads each side on purpose, so nothing comes after it.
  streams: { sides: ['bare-http', 'bare-openai', ...OURS, ...PLUGINS], once: true, measure: mostStreams },
};
