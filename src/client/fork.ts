import { randomUUID } from 'node:crypto';
import { LonghaulError } from '../core/errors.js';
import { identityOf } from '../core/journal.js';
import { checkId } from '../core/limits.js';
import type { Message } from '../core/messages.js';
import { refuseUnknownOptions } from '../core/options.js';
import type { Store } from '../stores/store.js';

export interface ForkOptions {
  /** The new session's id. The default is a random one. */
  sessionId?: string;
  /** How many messages to keep, or the id of the last one. The default is all. A call always keeps its result. */
  at?: number | string;
}

function cut(messages: Message[], at: number | string = messages.length): Message[] {
  const count = typeof at === 'number' ? at : messages.findIndex(({ id }) => id === at) + 1 || NaN;
  if (!(Number.isInteger(count) && count >= 0 && count <= messages.length)) {
    throw new LonghaulError(
      'INVALID_OPTION',
      `"at" must be a number from 0 to ${messages.length}, or the id of a message in the conversation.`,
    );
  }
  return messages.slice(0, messages[count]?.role === 'tool' ? count + 1 : count);
}

/** Copies a conversation as of its last complete step, with its agent and params. Returns the new session's id. */
export async function forkSession(store: Store, id: string, options: ForkOptions = {}): Promise<string> {
  refuseUnknownOptions('fork()', options, ['sessionId', 'at']);
  const { sessionId = randomUUID(), at } = options;
  checkId('The session id', sessionId);
  const stored = await store.session(id);
  const messages = cut(stored ? await store.conversation(id, stored) : [], at);
  const identity = { ...identityOf(stored ?? {}), parent: undefined, nest: undefined };
  if (await store.seedSession({ id: sessionId, ...identity }, messages, `fork of ${id}`)) return sessionId;
  throw new LonghaulError('SESSION_EXISTS', `Session "${sessionId}" already exists. Choose another id for the fork.`);
}
