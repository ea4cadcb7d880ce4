// The `longhaul/events` entry. It runs in browsers, so it imports from core only.
export type * from './core/events.js';
export type { Json } from './core/json.js';
export type {
  AgentSession,
  AssistantMessage,
  AssistantPart,
  Citation,
  FileInfo,
  FilePart,
  FileSource,
  FinishReason,
  Message,
  MessageMetadata,
  OpaquePart,
  ProviderToolPart,
  TextPart,
  ThinkingPart,
  ToolCallPart,
  ToolError,
  ToolMessage,
  ToolResult,
  UserContent,
  UserMessage,
} from './core/messages.js';
export { Transcript } from './core/transcript.js';
export type { ModelUsage, Stats, TokenCounts } from './core/usage.js';
export type { Decision, LastTurn, PendingApproval, Stall } from './core/protocol.js';
