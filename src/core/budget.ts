import type { Duration } from './duration.js';

/** Shared by an agent and all its sub-agents, compaction included. A model request that has begun is not cut short. */
export interface Budget {
  /** In and out together. */
  tokens?: number;
  usd?: number;
  /** Model requests that were answered. */
  steps?: number;
  /** It leaves out the time in which everything waits for an approval or sleeps. */
  time?: Duration;
  /** The default is `send`. */
  per?: 'send' | 'session';
}

export type Allowance = Pick<Budget, 'tokens' | 'usd' | 'steps'> & Required<Pick<Budget, 'per'>>;
