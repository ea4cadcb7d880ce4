import { z } from 'zod';
import type { Json } from '../../core/json.js';
import { route } from '../route.js';

const schedule = z.strictObject({
  agent: z.string(),
  message: z.string(),
  params: z.unknown().optional(),
  every: z.union([z.number(), z.string()]).optional().describe('Milliseconds, or a duration such as "1h".'),
  cron: z.string().optional(),
  timezone: z.string().optional(),
});

export const scheduleRoutes = [
  route({
    method: 'get',
    path: '/v1/schedules',
    summary: 'List schedules',
    action: 'schedule',
    responses: { 200: ['The schedules.', z.object({ schedules: z.array(z.looseObject({ id: z.string() })) })] },
    handle: async ({ client }) => ({ schedules: await client.schedules.list() }),
  }),
  route({
    method: 'post',
    path: '/v1/schedules/{scheduleId}',
    summary: 'Start a new session on a schedule',
    action: 'schedule',
    body: schedule,
    responses: { 201: ['Created.', null] },
    target: ({ body }) => ({ agent: body.agent, params: body.params as Json }),
    async handle({ client, body, path, grant }) {
      await client.schedules.create({ ...body, id: path.scheduleId!, params: grant.params as Json });
      return new Response(null, { status: 201 });
    },
  }),
  route({
    method: 'delete',
    path: '/v1/schedules/{scheduleId}',
    summary: 'Delete a schedule',
    action: 'schedule',
    responses: { 204: ['Deleted.', null] },
    async handle({ client, path }) {
      await client.schedules.delete(path.scheduleId!);
      return new Response(null, { status: 204 });
    },
  }),
];
