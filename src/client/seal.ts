import { createHmac } from 'node:crypto';
import { canonicalJson } from '../core/json.js';
import type { GuardedParts } from '../core/requests.js';

/** Signs the guarded parts of one send. Someone who can only reach Temporal or the gateway cannot make this. */
export function sealOf(store: { secret: string }, sessionId: string, sendId: string, guarded: GuardedParts): string {
  return createHmac('sha256', store.secret)
    .update(canonicalJson([sessionId, sendId, guarded]))
    .digest('base64url');
}
