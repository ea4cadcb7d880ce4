import { z } from 'zod';
import { SESSION_STATES } from '../core/protocol.js';

export const object = z.record(z.string(), z.unknown());
export const state = z.enum(SESSION_STATES);
export const flag = z.enum(['true', 'false']);
export const offset = z.string().regex(/^\d{1,15}$/, 'must be an offset: a whole number, 0 or more');

const usage = z.looseObject({ in: z.int(), out: z.int() }).meta({ id: 'Usage' });

export const failure = z.object({ error: z.object({ code: z.string(), message: z.string() }) }).meta({ id: 'Error' });

export const recorded = z.object({ recorded: z.literal(true) });

export const submitted = z.object({ id: z.string(), offset: z.int(), replayed: z.literal(true).optional() });

const turnFailure = z.looseObject({
  kind: z.enum(['model', 'tool', 'parse', 'abort']),
  code: z.string(),
  message: z.string(),
});

/** What a status and a line of the list both say of trouble. */
const health = {
  last: z
    .object({ id: z.string(), status: z.enum(['ok', 'failed', 'stopped', 'cancelled']), error: turnFailure.optional() })
    .optional(),
  stalled: z.object({ reason: z.string(), since: z.iso.datetime() }).optional(),
};

export const result = z
  .object({
    ok: z.boolean(),
    response: z.unknown().optional().describe('Text, or the JSON that "schema" asked for.'),
    error: turnFailure.optional(),
    stopReason: z.string().optional(),
    turn: object.optional(),
    usage,
    replayed: z.literal(true).optional(),
  })
  .meta({ id: 'AgentResult' });

export const summary = z
  .looseObject({
    sessionId: z.string(),
    agent: z.string().optional(),
    params: z.unknown().optional(),
    parent: z.string().optional(),
    state,
    ...health,
    title: z.string().optional(),
    pendingApprovals: z.array(object),
    usage,
    messages: z.int(),
    events: z.int(),
    createdAt: z.iso.datetime(),
    updatedAt: z.iso.datetime(),
  })
  .meta({ id: 'SessionSummary' });

export const status = z
  .looseObject({ state, queued: z.int(), pendingApprovals: z.array(object), usage, ...health })
  .meta({ id: 'SessionStatus' });

export const snapshot = z.object({ sessionId: z.string(), messages: z.array(object) }).meta({ id: 'Snapshot' });
