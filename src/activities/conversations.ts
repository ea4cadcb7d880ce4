import { LRUCache } from 'lru-cache';
import { sizeOf } from '../core/long-texts.js';
import type { Message } from '../core/messages.js';
import type { ConversationVersion } from '../core/protocol.js';
import { tipAfter } from '../stores/archive.js';
import type { Store } from '../stores/store.js';

const MAX_CHARACTERS = 96 * 1024 * 1024;

/** A conversation as the store has it now. */
type Current = ConversationVersion & { tip?: string };

interface Entry {
  epoch: number;
  tip?: string;
  messages: Message[];
  size: number;
}

const EMPTY = { messages: [], size: 1 };

/** Conversations that this worker has used lately, so that a step reads only what it has not seen. */
export class ConversationCache {
  readonly #store: Store;
  readonly #entries = new LRUCache<string, Entry>({ maxSize: MAX_CHARACTERS, sizeCalculation: ({ size }) => size });

  constructor(store: Store) {
    this.#store = store;
  }

  /** `newest` are its last messages, if the caller has just written them. */
  async read(id: string, current: Current, newest: Message[] = []): Promise<Message[]> {
    const { epoch, length, tip } = current;
    const cached = this.#entries.get(id);
    let known = cached?.epoch === epoch && cached.messages.length <= length ? cached : { ...EMPTY, tip: undefined };
    const lacking = length - known.messages.length;
    let added =
      lacking <= newest.length
        ? newest.slice(newest.length - lacking)
        : await this.#store.conversation(id, current, known.messages.length);
    // The session was deleted and begun again, or the store was restored.
    if (known.messages.length && (!tip || added.reduce(tipAfter, known.tip) !== tip)) {
      known = { ...EMPTY, tip: undefined };
      added = await this.#store.conversation(id, current);
    }
    const messages = [...known.messages, ...added.map(freeze)];
    if (messages.length !== length) throw new Error(`The store has lost part of session "${id}"`);
    const size = added.reduce((total, message) => total + sizeOf(message), known.size);
    // The newest conversation is kept whatever its size, or every step would read all of it again.
    this.#entries.set(id, { epoch, tip, messages, size: Math.min(size, MAX_CHARACTERS) });
    return [...messages];
  }
}

/** A provider that changed a shared message would otherwise change every later request. */
function freeze<T>(value: T): T {
  if (typeof value === 'object' && value !== null) Object.values(Object.freeze(value)).forEach(freeze);
  return value;
}
