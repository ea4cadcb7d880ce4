import type { Json } from './json.js';
import type { Citation, FileInfo, MessageMetadata, ToolError, UserContent } from './messages.js';
import type { PendingApproval } from './protocol.js';
import type { Stats } from './usage.js';

export type TurnStatus = 'streaming' | 'complete' | 'cancelled' | 'error';

/** ISO 8601 times. */
export interface Timing {
  start: string;
  end?: string;
}

/** A note for the host to display. The model never sees it. */
export interface Annotation {
  id: string;
  kind: string;
  label: string;
  data?: Json;
  status?: 'running' | 'complete';
}

export type ActionResult =
  | { type: 'in-progress'; content: string }
  | { type: 'success'; content: UserContent }
  | { type: 'error'; error: ToolError };

export interface ActionPart {
  id: string;
  type: 'action';
  kind: 'tool' | 'agent' | 'provider-tool';
  status: 'pending' | 'running' | 'complete' | 'cancelled' | 'error';
  detail: {
    name: string;
    /** The arguments as far as the model has written them, until the call runs. */
    pendingArguments?: string;
    parameters?: Record<string, unknown>;
    input?: Json;
    children?: Turn[];
    /** What this call, or a sub-agent under it, waits for. */
    approvals?: PendingApproval[];
    result?: ActionResult;
  };
}

export interface CompactionPart {
  id: string;
  type: 'compaction';
  status: 'running' | 'complete' | 'error';
  summary?: string;
  progress?: number;
  error?: string;
}

export type TurnPart =
  | { id: string; type: 'text'; text: string; citations?: Citation[] }
  | { id: string; type: 'thinking'; text?: string; summary?: string; redacted?: boolean }
  | { id: string; type: 'file'; file: FileInfo }
  /** A user's message that joined the turn between two steps. */
  | { id: string; type: 'steer'; text: string }
  | CompactionPart
  | ActionPart;

/** One send gives a user turn and an agent turn. The agent turn spans every step and has the id of the send. */
export interface Turn {
  id: string;
  owner: 'user' | 'agent';
  status: TurnStatus;
  parts: TurnPart[];
  metadata?: MessageMetadata;
  annotations?: Annotation[];
  timing?: Timing;
  usage?: Stats;
  error?: { type: string; message: string };
}

export type PartEvent = { partId: string } & (
  | { type: 'part:end' }
  | { type: 'text:delta'; delta: string }
  | { type: 'text:citation'; citation: Citation }
  | { type: 'thinking:delta'; delta: string }
  | { type: 'thinking:summary-delta'; delta: string }
  | { type: 'thinking:update'; redacted: boolean }
  | { type: 'action:args-delta'; delta: string }
  | { type: 'action:running'; parameters?: Record<string, unknown>; input?: Json }
  | { type: 'action:progress'; chunk: string }
  | { type: 'action:complete'; result: { type: 'success'; content: UserContent } }
  | { type: 'action:error'; error: ToolError }
  | { type: 'action:child-event'; event: TurnEvent }
  | { type: 'approval:requested'; approval: PendingApproval }
  /** Without `approved`, it was withdrawn, or decided in a sub-agent. */
  | { type: 'approval:resolved'; approvalId: string; approved?: boolean; reason?: string }
  | { type: 'compaction:update'; update: { summary?: string; progress?: number } }
  | { type: 'compaction:complete'; summary?: string }
  | { type: 'compaction:error'; error: string }
);

export type AnnotationEvent = {
  type: 'annotation:start' | 'annotation:update' | 'annotation:end';
  annotation: Annotation;
};

/** Something that the people who read a session should know. */
export interface Notice {
  /** `adapted`: a request was changed beforehand. `repaired`: after a refusal. `stalled`: the session cannot go on. */
  kind: 'adapted' | 'repaired' | 'stalled';
  message: string;
  /** For a repair: the provider's refusal. */
  cause?: string;
}

/** An event before it is addressed to a turn. */
export type TurnEventBody =
  | { type: 'turn:user'; turn: Turn }
  | { type: 'turn:start'; timing: Timing }
  | { type: 'turn:end'; status: Exclude<TurnStatus, 'streaming'>; usage: Stats; timing: Timing }
  | { type: 'error'; error: { type: string; message: string } }
  | { type: 'part:start'; part: TurnPart }
  /** An attempt was lost: its parts are void. With `retryInMs`, another attempt follows after that wait. */
  | { type: 'step:reset'; partIds: string[]; reason: string; retryInMs?: number }
  | ({ type: 'notice' } & Notice)
  /** A model reply was committed. */
  | { type: 'step:end'; usage: Stats; contextTokens?: number }
  | PartEvent
  | AnnotationEvent;

export type TurnEvent = TurnEventBody & { turnId: string };

/** An event and its place in the session's log. Offsets start at 0 and have no gaps. */
export type SessionEvent = TurnEvent & { offset: number };
