import { z } from 'zod';
import type { DescribedOutcome } from '../../client/results.js';
import type { Submitted } from '../../client/submitter.js';
import type { SessionEvent } from '../../core/events.js';
import { protocols, type Protocol } from '../protocols/index.js';
import { route, type Call } from '../route.js';
import { heldBody } from '../streams.js';
import { submit } from './messages.js';

async function* eventsOfSend(
  { client, sessionId, view }: Call,
  { id, offset, replayed }: Submitted,
  result: Promise<DescribedOutcome>,
  held: AbortSignal,
): AsyncGenerator<SessionEvent> {
  // A send that was refused, or cleared from the queue, has no turn:end to wait for.
  const noTurn = new AbortController();
  const giveUp = () => noTurn.abort();
  result.then(({ turn }) => turn ?? giveUp(), giveUp);
  const signal = AbortSignal.any([held, noTurn.signal]);
  for await (const event of client.session(sessionId).events({ from: offset, follow: !replayed, signal })) {
    if (event.turnId !== id) continue;
    yield view.event(event);
    // A turn that was retried has ended more than once.
    if (event.type === 'turn:end' && !replayed) return;
  }
}

const protocolRoute = (protocol: Protocol) =>
  route({
    method: 'post',
    path: `/v1/agents/{agent}/${protocol.path}`,
    summary: protocol.summary,
    action: 'send',
    body: z.looseObject({}),
    responses: { 200: ["The turn, in the protocol's events.", 'text/event-stream'] },
    target: ({ body, path }) => ({ sessionId: protocol.parse(body).sessionId, agent: path.agent }),
    async handle(call) {
      const { body, client, holds, request, sessionId, view } = call;
      const hold = holds.take('wait', sessionId, request);
      try {
        const sent = await submit(call, protocol.parse(body).send);
        const result = client.session(sessionId).result(sent.id, { signal: hold.signal }).then(view.result);
        result.catch(() => {});
        const events = eventsOfSend(call, sent, result, hold.signal);
        const response = protocol.respond({ sessionId, id: sent.id, body, events, result: () => result });
        return new Response(heldBody(response.body!.values(), hold), response);
      } catch (error) {
        hold.release();
        throw error;
      }
    },
  });

export const protocolRoutes = protocols.map(protocolRoute);
