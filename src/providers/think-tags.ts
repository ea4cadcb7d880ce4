import type { StreamEvent } from '../core/provider.js';
import type { Filter } from './exchange.js';

const OPENING = '<think>';
const CLOSING = '</think>';
/** No API gives a part this index. */
const THINKING = -1;

/** How many characters at the end of `text` could be the start of the closing tag. */
function partialClosingLength(text: string): number {
  const start = text.lastIndexOf('<');
  return start >= 0 && CLOSING.startsWith(text.slice(start)) ? text.length - start : 0;
}

/** Sorts the first text of a reply into the reasoning between its tags and the answer after them. */
class TagReader {
  #place: 'start' | 'inside' | 'after' | 'answer' = 'start';
  /** Text that may turn out to be part of a tag. */
  #held = '';
  /** All the text so far, until the answer begins. */
  #written = '';
  #hasReasoned = false;

  constructor(readonly index: number | undefined) {}

  *read(delta: string): Iterable<StreamEvent> {
    if (this.#place === 'answer') return yield this.#text(delta);
    this.#held += delta;
    this.#written += delta;
    if (this.#place === 'start') {
      const start = this.#held.trimStart();
      if (!start.startsWith(OPENING)) return yield* OPENING.startsWith(start) ? [] : this.end();
      this.#held = start.slice(OPENING.length);
      this.#place = 'inside';
    }
    if (this.#place === 'inside') yield* this.#readReasoning();
    if (this.#place === 'after') {
      this.#held = this.#held.trimStart();
      if (this.#held) yield* this.end();
    }
  }

  /** Gives up what is held. If the reply is `complete` and its tag never closed, it was an answer that opens with one. */
  *end(complete = false): Iterable<StreamEvent> {
    const isUnclosed = this.#place === 'inside';
    if (this.#held) yield isUnclosed ? this.#thinking(this.#held) : this.#text(this.#held);
    if (isUnclosed && complete) yield this.#text(this.#written);
    this.#held = '';
    this.#place = 'answer';
  }

  *#readReasoning(): Iterable<StreamEvent> {
    const held = this.#held;
    const closing = held.indexOf(CLOSING);
    const length = closing >= 0 ? closing : held.length - partialClosingLength(held);
    const reasoning = held.slice(0, length);
    this.#held = held.slice(closing >= 0 ? closing + CLOSING.length : length);
    if (closing >= 0) this.#place = 'after';
    // A model whose reasoning is off still writes the tags, around white space.
    this.#hasReasoned ||= /\S/.test(reasoning);
    if (reasoning && this.#hasReasoned) yield this.#thinking(reasoning);
  }

  #text(delta: string): StreamEvent {
    return { type: 'text', index: this.index, delta };
  }

  #thinking(delta: string): StreamEvent {
    return { type: 'thinking', index: THINKING, delta };
  }
}

/** Many servers leave a model's reasoning at the start of its text, in `<think>` tags. This makes it reasoning. */
export function separateThinkTags(): Filter {
  let reader: TagReader | undefined;
  return function* (events) {
    for (const event of events) {
      if (event.type === 'text') reader ??= new TagReader(event.index);
      if (reader && event.type === 'text' && event.index === reader.index) {
        yield* reader.read(event.delta);
        continue;
      }
      if (reader && event.type === 'finish') yield* reader.end(event.reason === 'end_turn');
      if (reader && (event.type === 'text' || event.type === 'tool-call')) yield* reader.end();
      // The text may all have been reasoning, and its continuity needs a part to belong to.
      if (reader && event.type === 'continuity' && event.index === reader.index) {
        yield { type: 'text', index: event.index, delta: '' };
      }
      yield event;
    }
  };
}
