import type { TurnEventBody } from './events.js';
import type { Json } from './json.js';
import type { Message, UserMessage } from './messages.js';
import type { OutcomeRecord, PendingApproval, SendRequest, SessionStateName, Stall } from './protocol.js';
import type { Stats } from './usage.js';

/** Whose session it is. This is fixed at the start, and outlives any one workflow. */
export interface SessionIdentity {
  /** Absent for an inline agent. */
  agent?: string;
  params?: Json;
  /** A caller's own description of the agent, for the worker's resolver. */
  definition?: Json;
  /** The session whose sub-agent this is. */
  parent?: string;
  /** The parent's turn and call, under which this session's events show. */
  nest?: { turnId: string; partId: string };
  /** How to find a sub-agent's configuration: from that session's agent, through these tools. */
  via?: { root: string; tools: string[] };
  /** Where its pinned tools run. */
  machine?: string;
}

export function identityOf({
  agent,
  params,
  definition,
  parent,
  nest,
  via,
  machine,
}: SessionIdentity): SessionIdentity {
  return { agent, params, definition, parent, nest, via, machine };
}

/** A session id can be closed and revived, or deleted and reused. `incarnation` tells its workflows apart. */
export interface SessionRef extends SessionIdentity {
  id: string;
  incarnation: string;
}

/** A compacted conversation: new messages, and the indexes of those kept from the one before. */
export type Replacement = (number | Message)[];

/** A compaction that is kept only if the provider takes its result. It covers the first `length` messages. */
export interface Trial {
  items: Replacement;
  length: number;
}

/** The trial's conversation, with the messages that have come since. */
export function replacementOf({ items, length }: Trial, messages: readonly Message[]): Replacement {
  return [...items, ...messages.slice(length).map((_message, index) => length + index)];
}

export function applyReplacement(messages: readonly Message[], items: Replacement): Message[] {
  return items.map((item) => (typeof item === 'number' ? messages[item]! : item));
}

/** Something that the workflow has committed, for the store to record. */
export type JournalEntry =
  /** A retry has no message. It keeps the id, and the spending, of the turn that it carries on. */
  | {
      type: 'turn';
      turnId: string;
      at: number;
      fingerprint?: string;
      message?: UserMessage;
      request?: KeptRequest;
      isRetry?: boolean;
    }
  /** Ends a step: nothing more may be written for it. */
  | { type: 'step'; step: number; messages: Message[] }
  | { type: 'steer'; message: UserMessage }
  | { type: 'replace'; items: Replacement }
  | { type: 'events'; events: TurnEventBody[] }
  | OutcomeEntry;

/** What a retry needs of a send. It has the message only if that never reached the conversation. */
export type KeptRequest = Partial<SendRequest>;

export interface OutcomeEntry extends OutcomeRecord {
  type: 'outcome';
  /** The response is left out, so that history does not hold it again. */
  quotesLastMessage?: true;
  /** It takes the place of the failure that its id has. Otherwise the first outcome of an id stands. */
  isRetry?: boolean;
  /** It is how the session's latest send ended. */
  isLast?: boolean;
  request?: KeptRequest;
}

/**
 * The entries that the store may not have yet. They ride whichever activity runs next, again and again until one
 * succeeds, and the store applies each once, by number.
 */
export interface Journal {
  /** The number of the last entry. Numbers start at 1 in each incarnation. */
  seq: number;
  entries: JournalEntry[];
  state: SessionStateName;
  pendingApprovals: PendingApproval[];
  queued?: number;
  stalled?: Stall;
  /** The task queue of an inline agent's process. */
  host?: string;
  usage: Stats;
  workedMs: number;
  runStartedAt: number;
}
