// Paces every open stream from one timer, so that hundreds of streams leave the processors to the sides.
import { now, TOKEN_GAP_MS } from './clock.mjs';

const streams = new Set();
let nextDue, timer;

/** One Chat Completions event. */
export function event(choice, rest) {
  const chunk = { id: 'reply', object: 'chat.completion.chunk', created: 0, model: 'bench' };
  return `data: ${JSON.stringify({ ...chunk, choices: [{ index: 0, ...choice }], ...rest })}\n\n`;
}

/** A token is the time at which it was sent or, where its size matters, a word of four characters. */
const tokenEvent = (kind, time) => event({ delta: { content: kind === 'words' ? word() : `${time.toFixed(2)} ` } });
const word = () => `${Math.random().toString(36).slice(2, 5).padEnd(3, 'a')} `;

/** HTTP's chunked encoding, done here once for all streams. */
const frame = (text) => `${text.length.toString(16)}\r\n${text}\r\n`;

function tick() {
  const time = now();
  const times = [];
  // A token that missed its tick carries the time at which it was due, so that an overloaded machine shows as delay.
  for (; nextDue <= time; nextDue += TOKEN_GAP_MS) times.push(time - nextDue < TOKEN_GAP_MS ? time : nextDue);
  const format = (kind, count) =>
    Buffer.from(
      times
        .slice(0, count)
        .map((at) => frame(tokenEvent(kind, at)))
        .join(''),
    );
  const formatted = {};
  for (const stream of times.length ? streams : []) {
    const { socket, kind, left } = stream;
    socket.write(left < times.length ? format(kind, left) : (formatted[kind] ??= format(kind, times.length)));
    stream.left -= times.length;
    if (stream.left <= 0) stream.end();
  }
  timer = streams.size ? setTimeout(tick, Math.max(1, nextDue - now())) : undefined;
}

/** Sends the first token at once and the others on the shared beat. Resolves after the last, or if the client leaves. */
export async function sendTokens(response, count, kind = 'times') {
  if (count === 0) return;
  response.write(tokenEvent(kind, now()));
  if (count === 1 || response.destroyed) return;
  const { promise, resolve } = Promise.withResolvers();
  const stream = { socket: response.socket, kind, left: count - 1, end };
  function end() {
    streams.delete(stream);
    resolve();
  }
  response.once('close', end);
  streams.add(stream);
  if (!timer) {
    nextDue = now() + TOKEN_GAP_MS;
    timer = setTimeout(tick, TOKEN_GAP_MS);
  }
  await promise;
}

/** Finishes every open stream as if its last token had been sent. */
export function endStreams() {
  for (const stream of streams) stream.end();
}
