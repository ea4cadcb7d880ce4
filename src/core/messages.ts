import { isRecord, type Json } from './json.js';

export type MessageMetadata = Record<string, unknown>;

/** Why a model reply ended. */
export type FinishReason =
  | 'end_turn'
  | 'tool_use'
  | 'pause_turn'
  | 'refusal'
  | 'max_tokens'
  | 'context_window_exceeded'
  | 'cancelled'
  | 'error';

export type FileSource =
  | { type: 'text'; content: string }
  | { type: 'base64'; data: string }
  | { type: 'url'; url: string }
  | { type: 'ref'; ref: Json };

export interface FileInfo {
  kind: 'text' | 'image' | 'document';
  name: string;
  mimeType: string;
  size?: number;
  source: FileSource;
}

export interface Citation {
  url?: string;
  title?: string;
  citedText?: string;
}

/** What a provider needs back, unchanged, to accept a part in a later request: a signature, encrypted reasoning. */
interface Replayable {
  continuity?: Json;
}

export interface TextPart extends Replayable {
  type: 'text';
  text: string;
  citations?: Citation[];
}

export interface FilePart {
  type: 'file';
  file: FileInfo;
}

export interface ThinkingPart extends Replayable {
  type: 'thinking';
  text?: string;
  summary?: string;
  redacted?: boolean;
}

export interface ToolCallPart extends Replayable {
  type: 'tool-call';
  id: string;
  name: string;
  parameters: Record<string, unknown>;
  /** What the model wrote, when that was not a JSON object. Such a call never runs. */
  unparsedArguments?: string;
}

/** A tool that the provider ran itself. */
export interface ProviderToolPart extends Replayable {
  type: 'provider-tool';
  id: string;
  name: string;
  input?: Json;
  output?: Json;
}

/** A block with no meaning outside its provider, kept only to be sent back. */
export interface OpaquePart extends Replayable {
  type: 'opaque';
}

export type UserContent = string | (TextPart | FilePart)[];
export type AssistantPart = TextPart | ThinkingPart | ToolCallPart | ProviderToolPart | OpaquePart;

export interface UserMessage {
  role: 'user';
  id?: string;
  content: UserContent;
  metadata?: MessageMetadata;
}

export interface AssistantMessage {
  role: 'assistant';
  id: string;
  /** The provider and requested model that wrote it: `continuity` is valid only for them. */
  provider?: string;
  model?: string;
  content: AssistantPart[];
  finishReason?: FinishReason;
}

export interface ToolResult {
  /** The id of the call that this answers. */
  id: string;
  name: string;
  content: UserContent;
  isError?: boolean;
}

export interface ToolMessage {
  role: 'tool';
  id: string;
  content: ToolResult[];
}

export type Message = UserMessage | AssistantMessage | ToolMessage;

export interface AgentSession {
  sessionId: string;
  messages: Message[];
}

export function textOf(content: UserContent | AssistantPart[]): string {
  if (typeof content === 'string') return content;
  return content.map((part) => (part.type === 'text' ? part.text : '')).join('');
}

export function toolCallsOf(message: Message): ToolCallPart[] {
  return message.role === 'assistant' ? message.content.filter((part) => part.type === 'tool-call') : [];
}

/** The files of a user's message, or of all the results in a tool message. */
export function filesOf(message: Message): FilePart[] {
  if (message.role === 'assistant') return [];
  const contents = message.role === 'user' ? [message.content] : message.content.map(({ content }) => content);
  return contents.flatMap((content) =>
    typeof content === 'string' ? [] : content.filter((part) => part.type === 'file'),
  );
}

export interface ToolError {
  type: string;
  message: string;
}

export function errorResult(call: { id: string; name: string }, error: ToolError): ToolResult {
  return { id: call.id, name: call.name, content: JSON.stringify({ error }), isError: true };
}

const SOURCE_FIELDS = new Map([
  ['text', 'content'],
  ['base64', 'data'],
  ['url', 'url'],
]);

function isFile(file: unknown): file is FileInfo {
  if (!isRecord(file) || !isRecord(file.source)) return false;
  const { source } = file;
  const field = SOURCE_FIELDS.get(source.type as string);
  return (
    ['text', 'image', 'document'].includes(file.kind as string) &&
    typeof file.name === 'string' &&
    typeof file.mimeType === 'string' &&
    (field ? typeof source[field] === 'string' : source.type === 'ref' && source.ref !== undefined)
  );
}

const isTextPart = (part: unknown) => isRecord(part) && part.type === 'text' && typeof part.text === 'string';
const isNamed = (item: Record<string, unknown>) => typeof item.id === 'string' && typeof item.name === 'string';

export function isUserContent(content: unknown): content is UserContent {
  if (typeof content === 'string') return true;
  return (
    Array.isArray(content) &&
    content.every((part) => isTextPart(part) || (isRecord(part) && part.type === 'file' && isFile(part.file)))
  );
}

export function isBlank(content: UserContent): boolean {
  return !textOf(content).trim() && (typeof content === 'string' || content.every((part) => part.type === 'text'));
}

function isAssistantPart(part: unknown): boolean {
  if (!isRecord(part)) return false;
  if (part.type === 'tool-call') return isNamed(part) && isRecord(part.parameters);
  return isTextPart(part) || ['thinking', 'provider-tool', 'opaque'].includes(part.type as string);
}

function isMessage(message: unknown): message is Message {
  if (!isRecord(message)) return false;
  const { role, content } = message;
  if (role === 'user') return isUserContent(content) && !isBlank(content);
  if (!Array.isArray(content)) return false;
  if (role === 'assistant') return content.every(isAssistantPart);
  return role === 'tool' && content.every((item) => isRecord(item) && isNamed(item) && isUserContent(item.content));
}

/** Says why a provider would reject this conversation, or nothing if it is valid. */
export function conversationProblem(messages: unknown): string | undefined {
  if (!Array.isArray(messages)) return 'messages must be an array';
  const unanswered = new Set<string>();
  for (const [index, message] of messages.entries()) {
    if (!isMessage(message)) return `message ${index} is not a well-formed user, assistant or tool message`;
    if (message.role === 'tool' && !message.content.length) return `message ${index} holds no tool result`;
    for (const { id } of message.role === 'tool' ? message.content : []) {
      if (!unanswered.delete(id)) return `message ${index} answers "${id}", which the message before did not call`;
    }
    if (unanswered.size) break;
    for (const { id } of toolCallsOf(message)) {
      if (unanswered.has(id)) return `message ${index} gives two tool calls the id "${id}"`;
      unanswered.add(id);
    }
  }
  return unanswered.size ? `tool call "${[...unanswered][0]}" has no result in the next message` : undefined;
}
