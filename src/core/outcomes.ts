import { NOT_FOUND, RETRYABLE_CODES } from './errors.js';
import type { Failure, LastTurn, Outcome } from './protocol.js';

export const NOTHING_TO_RETRY = "only the session's last send can be retried, and only if it failed";

export function lastTurnOf(id: string, { error, stopReason }: Outcome): LastTurn {
  if (error?.kind === 'abort') return { id, status: 'cancelled' };
  if (stopReason === 'stopped') return { id, status: 'stopped' };
  return error ? { id, status: 'failed', error } : { id, status: 'ok' };
}

/** A timeout starts at most this long after its send, which allows for the way there and for clocks that differ a little. */
export const SEND_DELAY_MS = 1000;

export function timeoutFailure(timeout: number | undefined): Failure {
  return { kind: 'model', code: 'timeout', message: `The send did not finish within its timeout of ${timeout} ms.` };
}

/** A key, a quota, an outage or the agent's own code. */
const CAUSES_OUTSIDE_THE_CONVERSATION = [
  'auth',
  'quota',
  ...RETRYABLE_CODES,
  'worker_lost',
  'unknown_agent',
  'invalid_agent',
  'unknown_price',
  'file_unresolved',
  'error',
];

function hasOutsideCause({ code, status = NOT_FOUND }: Failure): boolean {
  // A wrong model name or URL, or an option that was refused before any request.
  return code === 'invalid_request' ? status === NOT_FOUND : CAUSES_OUTSIDE_THE_CONVERSATION.includes(code);
}

/** The session turned the send away before its turn began, for a reason that may have passed. */
export const wasTurnedAway = (error: Failure | undefined): boolean =>
  error?.code === 'queue_full' || error?.code === 'refused';

export interface EarlierSend {
  outcome: Outcome;
  /** Its message is in the conversation. */
  hadTurn: boolean;
  /** No other turn has begun since. */
  isLast: boolean;
}

/** Whether a send whose id comes again is retried. If not, its result is replayed. */
export function isRetriedWhenRepeated({ outcome: { error }, hadTurn, isLast }: EarlierSend): boolean {
  if (error?.kind !== 'model') return false;
  return (!hadTurn && wasTurnedAway(error)) || (isLast && hasOutsideCause(error));
}

/** The failures whose words are our own, and say nothing of the operator's accounts, hosts or code. */
const WORDED_FOR_ANYONE = [
  'max_steps',
  'max_tokens',
  'budget',
  'unknown_price',
  'timeout',
  'queue_full',
  'refused',
  'terminated',
  'history_lost',
  'invalid_output',
  'tool_fatal',
  'cancelled',
  'cleared',
];

/** A failure's message as someone other than the operator may read it. A provider's own words can name an account. */
export function publicMessageOf({ code, message }: Pick<Failure, 'code' | 'message'>): string {
  return WORDED_FOR_ANYONE.includes(code) ? message : `The agent could not answer (${code}).`;
}
