import { z } from 'zod';
import type { Backend } from '../../client/connection.js';
import { LonghaulError } from '../../core/errors.js';
import { shuttingDown } from '../holds.js';
import { route } from '../route.js';

const PROBE_TIMEOUT_MS = 3000;
const healthy = z.object({ ok: z.literal(true) });

async function probe(backend: Backend): Promise<void> {
  await (await backend.store()).listSessions({ limit: 1 });
  const client = await backend.temporal();
  const { namespace } = backend.settings;
  await client
    .withDeadline(Date.now() + PROBE_TIMEOUT_MS, () => client.workflowService.describeNamespace({ namespace }))
    .catch((cause: Error) => {
      throw new LonghaulError('TEMPORAL_UNREACHABLE', `Temporal does not answer: ${cause.message}`, { cause });
    });
}

export const serviceRoutes = [
  route({
    method: 'get',
    path: '/healthz',
    summary: 'Check that the process is alive',
    action: 'public',
    responses: { 200: ['Alive.', healthy] },
    handle: async () => ({ ok: true }),
  }),
  route({
    method: 'get',
    path: '/readyz',
    summary: 'Check that the store and Temporal answer',
    action: 'public',
    responses: { 200: ['Ready.', healthy] },
    async handle({ client, holds }) {
      if (holds.closing) throw shuttingDown();
      await probe(client.backend);
      return { ok: true };
    },
  }),
];
