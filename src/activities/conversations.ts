import { LRUCache } from 'lru-cache';
import type { SessionRef } from '../core/journal.js';
import type { Message } from '../core/messages.js';
import type { ConversationVersion } from '../core/protocol.js';
import type { Store } from '../stores/store.js';

const MAX_CHARACTERS = 96 * 1024 * 1024;

interface Entry {
  incarnation: string;
  epoch: number;
  messages: Message[];
  size: number;
}

/**
 * Conversations that this worker has used lately, so that a step reads only what is new. An entry holds committed
 * messages only, and those never change within an incarnation and an epoch, so it can be behind but never wrong.
 */
export class ConversationCache {
  readonly #store: Store;
  readonly #entries = new LRUCache<string, Entry>({ maxSize: MAX_CHARACTERS, sizeCalculation: ({ size }) => size });

  constructor(store: Store) {
    this.#store = store;
  }

  /** The store must have the journal that led to `version`. */
  async read({ id, incarnation }: SessionRef, version: ConversationVersion): Promise<Message[]> {
    const { epoch, length } = version;
    const cached = this.#entries.get(id);
    const known = cached?.incarnation === incarnation && cached.epoch === epoch ? cached : { messages: [], size: 1 };
    if (known.messages.length >= length) return known.messages.slice(0, length);
    const added = await this.#store.conversation(id, version, known.messages.length);
    const messages = [...known.messages, ...added.map(freeze)];
    if (messages.length !== length) throw new Error(`The store has lost part of session "${id}"`);
    const size = added.reduce((total, message) => total + JSON.stringify(message).length, known.size);
    // The newest conversation is kept whatever its size, or every step would read all of it again.
    this.#entries.set(id, { incarnation, epoch, messages, size: Math.min(size, MAX_CHARACTERS) });
    return [...messages];
  }
}

/** A provider that changed a shared message would otherwise change every later request. */
function freeze<T>(value: T): T {
  if (typeof value === 'object' && value !== null) Object.values(Object.freeze(value)).forEach(freeze);
  return value;
}
