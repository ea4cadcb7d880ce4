interface Reader<Item> {
  take(item: Item): void;
  /** Whether it wants only the next item. */
  isForOne: boolean;
  finish(): void;
  fail(error: unknown): void;
}

/**
 * Carries items from a writer, whom nothing slows down, to one reader. Every token passes through these, so an item
 * costs one promise in a `for await` loop and none in `forEach`, where a stream or `events.on()` costs several.
 */
export class Channel<Item> implements AsyncIterableIterator<Item> {
  readonly #items: Item[] = [];
  #reader?: Reader<Item>;
  #ending?: (reader: Reader<Item>) => void;

  static from<Item>(items: AsyncIterable<Item>): Channel<Item> {
    const channel = new Channel<Item>();
    channel.fillFrom(items);
    return channel;
  }

  push(item: Item): void {
    if (this.#ending) return;
    this.#items.push(item);
    this.#serve();
  }

  close(): void {
    this.#ending ??= (reader) => reader.finish();
    this.#serve();
  }

  /** The reader gets `error` after the earlier items. */
  fail(error: unknown): void {
    this.#ending ??= (reader) => reader.fail(error);
    this.#serve();
  }

  /** Ends as `writing` does. */
  endWith(writing: Promise<void>): void {
    writing.then(
      () => this.close(),
      (error: unknown) => this.fail(error),
    );
  }

  /** Pushes all of `items`, and then ends as they do. */
  fillFrom(items: AsyncIterable<Item>): void {
    const pushAll = async () => {
      for await (const item of items) this.push(item);
    };
    this.endWith(pushAll());
  }

  /** Calls `take` as each item is pushed. If it throws, this rejects, and the writer is not told. */
  forEach(take: (item: Item) => void): Promise<void> {
    return new Promise((finish, fail) => this.#read({ take, isForOne: false, finish, fail }));
  }

  next(): Promise<IteratorResult<Item, undefined>> {
    return new Promise((resolve, fail) => {
      const take = (value: Item) => resolve({ done: false, value });
      this.#read({ take, isForOne: true, finish: () => resolve({ done: true, value: undefined }), fail });
    });
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  #read(reader: Reader<Item>): void {
    this.#reader = reader;
    this.#serve();
  }

  #serve(): void {
    while (this.#reader && this.#items.length) {
      const reader = this.#reader;
      if (reader.isForOne) this.#reader = undefined;
      try {
        reader.take(this.#items.shift()!);
      } catch (error) {
        this.#reader = undefined;
        reader.fail(error);
      }
    }
    if (this.#reader) this.#ending?.(this.#reader);
  }
}
