// What a caller is shown of failures. A provider's error can name its host and the operator's account, and an agent's
// can quote its code, so only the token's holder reads them.
import type { DescribedOutcome } from '../client/results.js';
import type { Turn, TurnEvent, TurnPart } from '../core/events.js';
import { publicMessageOf } from '../core/outcomes.js';
import type { LastTurn, Stall } from '../core/protocol.js';

export interface View {
  event<Event extends TurnEvent>(this: void, event: Event): Event;
  result(this: void, result: DescribedOutcome): DescribedOutcome;
  /** For a status, and for a line of the list. */
  session<Session extends { last?: LastTurn; stalled?: Stall }>(this: void, session: Session): Session;
  message(this: void, failure: { code: string; message: string }): string;
}

const whole = <T>(value: T) => value;

export const operatorView: View = { event: whole, result: whole, session: whole, message: ({ message }) => message };

const INTERRUPTED = 'The reply was interrupted.';
const STALLED = 'The agent cannot go on for now.';
const NOT_COMPACTED = 'The conversation could not be compacted.';

const publicError = ({ type, message }: { type: string; message: string }) => ({
  type,
  message: publicMessageOf({ code: type, message }),
});

function publicEvent(event: TurnEvent): TurnEvent {
  switch (event.type) {
    case 'error':
      return { ...event, error: publicError(event.error) };
    case 'step:reset':
      return { ...event, reason: INTERRUPTED };
    case 'compaction:error':
      return { ...event, error: NOT_COMPACTED };
    case 'notice':
      return { ...event, message: event.kind === 'stalled' ? STALLED : event.message, cause: undefined };
    case 'action:child-event':
      return { ...event, event: publicEvent(event.event) };
    default:
      return event;
  }
}

function publicPart(part: TurnPart): TurnPart {
  if (part.type === 'compaction') return { ...part, error: part.error && NOT_COMPACTED };
  if (part.type !== 'action' || !part.detail.children) return part;
  return { ...part, detail: { ...part.detail, children: part.detail.children.map(publicTurn) } };
}

const publicTurn = (turn: Turn): Turn => ({
  ...turn,
  error: turn.error && publicError(turn.error),
  parts: turn.parts.map(publicPart),
  annotations: turn.annotations?.map((note) => (note.kind === 'stalled' ? { ...note, label: STALLED } : note)),
});

export const publicView: View = {
  event: publicEvent as View['event'],
  result({ turn, error, ...rest }) {
    const failure = error && { ...error, message: publicMessageOf(error), error: publicError(error.error) };
    return { ...rest, error: failure, turn: turn && publicTurn(turn) } as DescribedOutcome;
  },
  session(session) {
    const { last, stalled } = session;
    return {
      ...session,
      last: last?.error ? { ...last, error: { ...last.error, message: publicMessageOf(last.error) } } : last,
      stalled: stalled && { ...stalled, reason: STALLED },
    };
  },
  message: publicMessageOf,
};
