import { setTimeout as sleep } from 'node:timers/promises';
import { now, TOKEN_GAP_MS } from './clock.mjs';
import { quantile } from './statistics.mjs';

/** Longer than any delay that passes, so that a token which is still missing after it has failed. */
const GRACE_MS = 300;

/** Reads many streams whose tokens are the times at which they were sent. */
export class Audience {
  #streams = [];
  #window = { from: 0, to: 0, delays: [] };

  /** Resolves at the stream's first token, and reads on. */
  listen(texts) {
    const stream = { lastSentAt: 0 };
    this.#streams.push(stream);
    return new Promise((resolve, reject) => void this.#read(stream, texts, resolve).catch(reject));
  }

  /** The 99th percentile of the delays of all tokens that are sent in the next `ms`. */
  async p99(ms) {
    const from = now();
    const { to, delays } = (this.#window = { from, to: from + ms, delays: [] });
    await sleep(ms + GRACE_MS);
    // A stalled stream must not pass by sending nothing, so a missing token counts with its delay so far.
    const time = now();
    for (const { lastSentAt } of this.#streams)
      for (let due = Math.max(from, lastSentAt + TOKEN_GAP_MS); due < to; due += TOKEN_GAP_MS) delays.push(time - due);
    return quantile(delays, 0.99);
  }

  async #read(stream, texts, onToken) {
    for await (const text of texts) {
      const time = now();
      const { from, to, delays } = this.#window;
      if (!stream.lastSentAt) onToken();
      for (const token of text.trim().split(' ')) {
        const sentAt = (stream.lastSentAt = Number(token));
        if (sentAt >= from && sentAt < to) delays.push(time - sentAt);
      }
    }
  }
}
