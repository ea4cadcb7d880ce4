/**
 * What a session should do with each signal. A send holds the head of the queue until it is approved, stopped or
 * cancelled; a compaction or checkpoint finishes as soon as it gets there.
 */
export class ReferenceSession {
  queue = [];
  /** How each operation must end, in the order in which they do. */
  endings = new Map();

  get head() {
    return this.queue[0];
  }

  get steering() {
    return this.queue.slice(1).find(({ type }) => type === 'steer');
  }

  add(type, id) {
    this.queue.splice(type === 'steer' ? 1 : this.queue.length, 0, { type, id });
    this.#advance();
  }

  approve() {
    if (this.steering) this.end(this.steering, 'joined');
    this.end(this.head, 'answered');
  }

  clear() {
    for (const operation of this.queue.slice(1)) this.end(operation, 'cleared');
  }

  end(operation, ending) {
    this.endings.set(operation.id, { ending, type: operation.type, wasActive: operation === this.head });
    this.queue = this.queue.filter((each) => each !== operation);
    this.#advance();
  }

  #advance() {
    if (['compact', 'checkpoint'].includes(this.head?.type)) this.end(this.head, 'done');
  }
}
