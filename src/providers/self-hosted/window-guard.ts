// Keeps a server's silent cuts out of the conversation. With no error, Ollama drops the oldest messages that do not
// fit, cuts a last message that is too long, and discards half of the prompt when the reply fills the window.
import { randomBytes } from 'node:crypto';
import { estimateContext } from '../../core/compaction.js';
import { ProviderError } from '../../core/errors.js';
import type { AssistantPart, Message } from '../../core/messages.js';
import type { StreamEvent } from '../../core/provider.js';
import { NAME as CHAT, requestBody as chatBody } from '../chat/request.js';
import { isOwnReply } from '../conversation.js';
import type { Endpoint } from '../endpoint.js';
import type { Finish } from '../exchange.js';
import { classifyError } from '../failures.js';
import type { FittedRequest } from '../fit.js';
import { askServer, discover, fieldsOf, forget, type ServedModel } from './discovery.js';

function overflow(endpoint: Endpoint, { model }: FittedRequest, { host, accepts }: ServedModel): ProviderError {
  // The user may now start the server with a larger window.
  forget(endpoint, model);
  const setting = host === 'ollama' ? 'OLLAMA_CONTEXT_LENGTH' : "the server's context size";
  const window = accepts.window ? `window of ${accepts.window} tokens` : 'window';
  const problem = `The conversation and its reply do not fit in the ${window} that ${endpoint.url.host} gives ${model}.`;
  return new ProviderError('context_overflow', `${problem} Raise ${setting}, or send less.`);
}

/** Makes the reasoning that another API sends back count in a Chat Completions request too. */
function asChatMessage(message: Message, provider: string, model: string): Message {
  if (provider === CHAT || !isOwnReply(message, provider, model)) return message;
  const content = message.content.map((part): AssistantPart => {
    const isSentBack = part.type === 'thinking' && part.continuity !== undefined;
    return { ...part, continuity: isSentBack ? { reasoning: part.text ?? part.summary ?? '' } : undefined };
  });
  return { ...message, provider: CHAT, content };
}

/**
 * Has Ollama build its prompt without running the model, with a marked exchange in front. It drops that exchange before
 * any real message. Gives nothing if it will not show the prompt.
 */
async function keepsMarker(endpoint: Endpoint, request: FittedRequest, provider: string): Promise<boolean | undefined> {
  const marker = randomBytes(4).toString('hex');
  const messages: Message[] = [
    { role: 'user', content: marker },
    { role: 'assistant', id: marker, content: [{ type: 'text', text: 'OK' }] },
    ...request.messages.map((message) => asChatMessage(message, provider, request.model)),
  ];
  const providerOptions = provider === CHAT ? request.providerOptions : undefined;
  const body = {
    ...chatBody({ ...request, messages, providerOptions, outputSchema: undefined }),
    stream: false,
    stream_options: undefined,
    max_tokens: 1,
    _debug_render_only: true,
  };
  const { signal } = request;
  const answer = await askServer(endpoint, '/v1/chat/completions', { body, signal }).catch((error: unknown) => {
    signal.throwIfAborted();
    throw classifyError(error, endpoint);
  });
  const prompt = fieldsOf(answer._debug_info).rendered_template;
  return typeof prompt === 'string' ? prompt.includes(marker) : undefined;
}

async function fitsOllama(endpoint: Endpoint, request: FittedRequest, provider: string): Promise<boolean> {
  const isKept = await keepsMarker(endpoint, request, provider);
  if (isKept) return true;
  // Some templates show only the last message, and lose the marker however short the conversation is.
  const shortest = { ...request, system: undefined, tools: [], messages: [{ role: 'user' as const, content: 'Hi' }] };
  if (isKept === false && (await keepsMarker(endpoint, shortest, provider))) return false;
  const { system, tools, messages, accepts } = request;
  const limit = accepts.window ?? Infinity;
  return estimateContext({ system, tools, mcpTools: [], providerTools: [], messages, limit }).total <= limit;
}

/** A server of the user's own, and the provider that speaks to it. */
interface Guarded {
  endpoint: Endpoint;
  provider: string;
  server: ServedModel;
}

/** Throws `context_overflow` if the server would cut the conversation. */
export async function checkRoom({ endpoint, provider, server }: Guarded, request: FittedRequest): Promise<void> {
  if (server.host === 'ollama' && !(await fitsOllama(endpoint, request, provider))) {
    throw overflow(endpoint, request, server);
  }
}

async function fillsWindow(endpoint: Endpoint, request: FittedRequest, tokens: number): Promise<boolean> {
  const { model, signal } = request;
  const { window = Infinity } = request.accepts;
  if (tokens < window) return false;
  // The server may have been started again with a larger one.
  forget(endpoint, model);
  return tokens >= ((await discover(endpoint, model, signal))?.accepts.window ?? window);
}

/** Passes on the end of a reply with its true reason, or throws `context_overflow` if the server cut anything. */
export async function* checkFinish(
  { endpoint, server }: Guarded,
  request: FittedRequest,
  finish: Finish,
): AsyncGenerator<StreamEvent> {
  const { usage } = finish;
  if (!usage) return yield finish;
  if (await fillsWindow(endpoint, request, usage.in + usage.out)) {
    yield { type: 'usage', usage };
    throw overflow(endpoint, request, server);
  }
  const isCut = request.accepts.hidesOutputLimit && usage.out >= (request.maxOutputTokens ?? Infinity);
  yield isCut ? { ...finish, reason: 'max_tokens' } : finish;
}
