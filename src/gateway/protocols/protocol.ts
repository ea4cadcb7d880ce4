import type { DescribedOutcome } from '../../client/results.js';
import type { SessionEvent } from '../../core/events.js';
import type { UserContent } from '../../core/messages.js';

export interface ProtocolTurn {
  sessionId: string;
  /** The id of the send. */
  id: string;
  /** The request body that `parse` accepted. */
  body: unknown;
  /** The send's events from its start. They end after its `turn:end`, or early if it never gets a turn. */
  events: AsyncIterable<SessionEvent>;
  result: () => Promise<DescribedOutcome>;
}

/** A chat protocol that front ends speak, served as `POST /v1/agents/{agent}/<path>`. */
export interface Protocol {
  path: string;
  summary: string;
  /** Throws `INVALID_MESSAGE`. */
  parse(body: unknown): { sessionId: string; send: { message: UserContent; id: string } };
  respond(turn: ProtocolTurn): Response;
}
