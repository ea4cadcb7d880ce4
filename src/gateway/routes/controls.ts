import { randomUUID } from 'node:crypto';
import { z } from 'zod';
import type { RemoteSession } from '../../client/connect.js';
import { unlessAborted } from '../../core/abort.js';
import { LonghaulError } from '../../core/errors.js';
import { fingerprint } from '../../core/json.js';
import { LIMITS } from '../../core/limits.js';
import type { GatewayAction } from '../access.js';
import { existingSession, route, type Call, type Route } from '../route.js';
import * as schemas from '../schemas.js';

interface Control<Body> {
  action: GatewayAction;
  summary: string;
  body?: z.ZodType<Body>;
  answer: z.ZodType;
  /** It takes its turn in the session's queue, so the limits on queues and waits apply. */
  queued?: boolean;
  run(session: RemoteSession, body: Body, call: Call<Body>): Promise<object>;
}

/** `POST /v1/sessions/{id}/<name>`, on a session that exists. */
function control<Body>(name: string, definition: Control<Body>): Route {
  const { action, summary, answer, queued, body = z.strictObject({}) as z.ZodType as z.ZodType<Body> } = definition;
  return route({
    method: 'post',
    path: `/v1/sessions/{id}/${name}`,
    summary,
    action,
    body,
    responses: { 200: ['Done.', answer] },
    async handle(call) {
      const { holds, queues, sessionId, request } = call;
      const session = await existingSession(call);
      const run = () => definition.run(session, call.body, call);
      if (!queued) return run();
      return holds.during(sessionId, request, (signal) => unlessAborted(signal, queues.occupy(sessionId, run)));
    },
  });
}

/** The session's own failures have lower-case codes, such as a provider's `quota`, and are no fault of the gateway. */
function asCompactionFailure(error: unknown): never {
  if (!(error instanceof LonghaulError) || error.code === error.code.toUpperCase()) throw error;
  throw new LonghaulError('COMPACTION_FAILED', error.message, { cause: error });
}

export const controlRoutes = [
  control('stop', {
    action: 'stop',
    summary: 'End the active turn after its current tool calls',
    answer: z.object({ stopped: z.boolean() }),
    run: async (session) => ({ stopped: await session.stop() }),
  }),
  control('steer', {
    action: 'steer',
    summary: 'Add a message to the active turn at its next step; if no turn takes it, it becomes a send',
    body: z.strictObject({ message: z.string(), id: z.string().optional() }),
    answer: z.object({ id: z.string() }),
    run: (session, { message, id = randomUUID() }, { queues, sessionId }) =>
      queues.admit(sessionId, id, fingerprint(message), () => session.steer(message, { id })),
  }),
  control('approve', {
    action: 'approve',
    summary: 'Answer a pending approval or question',
    body: z.strictObject({
      id: z.string(),
      approved: z.boolean(),
      reason: z.string().optional(),
      input: schemas.object.optional(),
    }),
    answer: z.object({}),
    async run(session, { id, ...decision }) {
      if (await session.approve(id, decision)) return {};
      throw new LonghaulError('NOT_FOUND', `No approval "${id}" is pending.`);
    },
  }),
  control('fork', {
    action: 'fork',
    summary: 'Copy the conversation to a new session',
    body: z.strictObject({ sessionId: z.string().optional(), at: z.union([z.int(), z.string()]).optional() }),
    answer: z.object({ sessionId: z.string() }),
    async run(session, options, call) {
      // A caller who could choose any id could plant a conversation where another customer will start.
      if (options.sessionId !== undefined) await call.permit(options.sessionId);
      return { sessionId: (await session.fork(options)).sessionId };
    },
  }),
  control('clear', {
    action: 'clear',
    summary: 'Drop everything that waits in the queue',
    answer: z.object({ cleared: z.int() }),
    run: async (session) => ({ cleared: await session.clear() }),
  }),
  control('cancel', {
    action: 'cancel',
    summary: 'Abort the active turn at once, or the send with this id',
    body: z.strictObject({
      id: z.string().min(1).max(LIMITS.idLength).nullish(),
      reason: z.string().max(500).nullish(),
    }),
    answer: z.object({}),
    run: (session, { id, reason }) => session.cancel(id ?? undefined, reason ?? undefined).then(() => ({})),
  }),
  control('compact', {
    action: 'compact',
    summary: 'Compact the conversation after the queued work',
    answer: z.object({ compacted: z.boolean() }),
    queued: true,
    run: async (session) => ({ compacted: await session.compact().catch(asCompactionFailure) }),
  }),
  control('checkpoint', {
    action: 'read',
    summary: 'Get the conversation once the queued work has finished',
    answer: schemas.snapshot,
    queued: true,
    run: (session) => session.snapshot(),
  }),
  control('close', {
    action: 'close',
    summary: 'End the workflow when its queue is empty; the next send revives the session',
    answer: z.object({}),
    run: (session) => session.close().then(() => ({})),
  }),
];
