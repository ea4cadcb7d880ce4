import type { CompactionTrigger } from './compaction.js';
import type { Journal, Replacement, SessionIdentity, SessionRef, Trial } from './journal.js';
import type { Json, JsonSchema } from './json.js';
import type { AssistantMessage, AssistantPart, Message, ToolCallPart, ToolResult } from './messages.js';
import type { ConversationVersion, Failure, OutcomeRecord, PendingApproval } from './protocol.js';
import type { RequestOptions } from './provider.js';
import type { GuardedParts } from './requests.js';
import type { Stats } from './usage.js';

/** The agent's code that the workflow must schedule activities for. */
export type Listener = 'contextStore' | 'onResult' | 'onApproval';

/** What the workflow knows of its agent. Every reply brings it up to date, so a redeploy can change it. */
export interface AgentFacts {
  /** For summaries in the Temporal UI. */
  name?: string;
  model?: string;
  /** The cluster knows Longhaul's search attributes. */
  searchable?: boolean;
  listeners?: Listener[];
  timeBudget?: { ms: number; per: 'send' | 'session' };
}

/** Something for a hook to hear of. */
export type HookNotice =
  | { hook: 'onResult'; id: string }
  | { hook: 'onApproval'; id: string; approval: PendingApproval };

export interface Opened {
  storeId: string;
  identity: SessionIdentity;
  facts: AgentFacts;
  workedMs: number;
  /** Why no turn can run, such as an unknown agent. */
  problem?: string;
  /** Whether the store holds outcomes from an earlier workflow. */
  revived: boolean;
  messages: Message[];
  epoch: number;
  step: number;
  usage: Stats;
}

/** What every activity that works on one step is told. */
export interface StepInput {
  session: SessionRef;
  turnId: string;
  /** Counts every model step and compaction of the session. */
  step: number;
  traceparent?: string;
}

export interface StreamInput extends StepInput {
  /** Grows each time the workflow schedules the step, so that a later attempt always outranks an earlier one. */
  dispatch: number;
  journal: Journal;
  conversation: ConversationVersion;
}

export interface ModelInput extends StreamInput {
  /** Model replies so far in this turn. */
  stepsTaken: number;
  /** The compactions already tried for this step. */
  compacted: CompactionTrigger[];
  /** The conversation to send, in place of the one that the provider refused. */
  trial?: Trial;
  /** The provider refused the request for a summary as well. */
  isSummaryRefused?: boolean;
  /** An automatic compaction has failed lately, and would probably be paid for in vain again. */
  isCompactionPaused?: boolean;
  options?: RequestOptions;
  schema?: JsonSchema;
}

/** What the workflow needs to know to dispatch one tool call. */
export interface CallPlan {
  partId: string;
  timeout: number;
  idempotent?: boolean;
  local?: boolean;
  pinned?: boolean;
  subAgent?: boolean;
  approval?: { timeout?: number };
}

export interface ModelReply {
  type: 'reply';
  message: AssistantMessage;
  usage: Stats;
  calls: CallPlan[];
  /** The provider's words on an unusual ending. */
  detail?: string;
  facts: AgentFacts;
  /** The worker's own machine, if a call is pinned. */
  machine?: string;
  sequential?: boolean;
  /** The turn has used up `maxSteps`. */
  lastStep?: boolean;
  compactAfter?: boolean;
  /** For a send with a schema. */
  output?: { value: Json } | { problem: string };
}

export interface CompactionRequest {
  type: 'compact';
  trigger: CompactionTrigger;
  usage?: Stats;
  /** The size of an earlier compaction's result, which was still too large. */
  refusedTokens?: number;
}

export type ModelResult = ModelReply | CompactionRequest;

export interface CompactInput extends StreamInput {
  trigger: CompactionTrigger;
  refusedTokens?: number;
}

export type CompactResult =
  | { type: 'unconfigured' }
  | { type: 'compacted'; items: Replacement; partId: string; summary?: string; usage: Stats; onTrial?: true };

export interface CallInput extends StepInput {
  position: number;
  call: ToolCallPart;
  plan: CallPlan;
  /** Set once a person has approved the call. */
  approval?: { reason?: string; edited: boolean };
}

export interface Delegation {
  type: 'agent';
  message: string;
  /** A named agent. Without one, the tool knows the configuration. */
  agent?: string;
}

/** Work that outlasts any worker, and so is the workflow's to do. */
export type Deferred = Delegation | { type: 'sleep'; ms: number };

export interface CallResult {
  result: ToolResult;
  /** With this, `result` holds only if the session is ended before the work is done. */
  deferred?: Deferred;
  /** Set when the result ends the turn. */
  fatal?: Failure;
  usage?: Stats;
}

/** What an interrupted step had done. */
export interface Remains {
  content: AssistantPart[];
  /** By position: a result, or `null` for a call that started and did not finish. */
  calls: Record<number, CallResult | null>;
  /** What its model requests have cost, and what the calls that have no result have reported. */
  billed?: { model: Stats; calls: Stats };
}

/** The Temporal UI shows only the type of a local activity, so `callToolLocally` runs under this and the tool's name. */
export const LOCAL_CALL_PREFIX = 'localTool • ';

export interface SessionActivities {
  openSession(input: { session: SessionRef; startedAt: number }): Opened;
  admitSend(input: {
    session: SessionRef;
    id: string;
    guarded?: GuardedParts;
    seal?: string;
    schema?: JsonSchema;
  }): { known?: OutcomeRecord; problem?: string } & Pick<AgentFacts, 'timeBudget'>;
  modelStep(input: ModelInput): ModelResult;
  compactConversation(input: CompactInput): CompactResult;
  callTool(input: CallInput): CallResult;
  /** Returns `null` to ask for an ordinary activity instead. */
  callToolLocally(input: CallInput): CallResult | null;
  interruptStep(input: StepInput & { journal: Journal; streaming: boolean }): Remains;
  /** For sub-agents that have not ended in time: stops their streams, and gives what each one's tree has cost. */
  tallySubAgents(input: { session: SessionRef; ids: string[] }): Stats[];
  updateContextStore(input: { session: SessionRef; journal: Journal }): void;
  runHook(input: { session: SessionRef; journal: Journal; notice: HookNotice }): void;
  saveSession(input: { session: SessionRef; journal: Journal }): void;
}

export type ActivityName = keyof SessionActivities;
export type ActivityInput<Name extends ActivityName> = Parameters<SessionActivities[Name]>[0];
export type ActivityOutput<Name extends ActivityName> = ReturnType<SessionActivities[Name]>;
