import { Channel } from './channel.js';

/**
 * Stands in for an asynchronous generator, at one promise an item. `write` starts at the first read, and runs ahead of
 * the reader. Its signal aborts when the caller's does, or when the reader leaves early.
 */
export function produce<Item>(
  signal: AbortSignal,
  write: (emit: (item: Item) => void, signal: AbortSignal) => Promise<void>,
): AsyncIterableIterator<Item> {
  const items = new Channel<Item>();
  const writer = new AbortController();
  const cancel = () => writer.abort(signal.reason);
  let hasStarted = false;

  function start(): void {
    hasStarted = true;
    signal.addEventListener('abort', cancel);
    const writing = write((item) => items.push(item), writer.signal);
    items.endWith(writing.finally(() => signal.removeEventListener('abort', cancel)));
  }

  return {
    next() {
      if (signal.aborted) return Promise.reject(signal.reason as Error);
      if (!hasStarted) start();
      return items.next();
    },
    async return() {
      items.close();
      writer.abort();
      return { done: true, value: undefined };
    },
    [Symbol.asyncIterator]() {
      return this;
    },
  };
}
