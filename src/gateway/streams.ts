import type { SessionEvent } from '../core/events.js';
import type { Hold } from './holds.js';

const KEEP_ALIVE_MS = 15_000;

export const SSE_HEADERS = {
  'content-type': 'text/event-stream',
  'cache-control': 'no-store, no-transform',
  'x-accel-buffering': 'no',
};

/** Takes a chunk only when the reader asks for one, and gives up the hold however the body ends. */
export function heldBody(
  chunks: AsyncIterator<Uint8Array>,
  hold: Hold,
  keepAlive?: Uint8Array,
): ReadableStream<Uint8Array> {
  let cancelled = false;
  // A source that is paused at a chunk does not see the signal.
  const stop = () => void chunks.return?.().catch(() => {});
  return new ReadableStream(
    {
      start(controller) {
        hold.signal.addEventListener('abort', stop);
        // Servers and proxies keep the headers back until the first bytes.
        if (keepAlive) controller.enqueue(keepAlive);
      },
      async pull(controller) {
        const tick = () => !cancelled && controller.desiredSize === 0 && controller.enqueue(keepAlive!);
        const timer = keepAlive && setInterval(tick, KEEP_ALIVE_MS);
        try {
          const { done, value } = await chunks.next();
          if (cancelled) return;
          if (!done) return controller.enqueue(value);
          hold.release();
          controller.close();
        } catch (error) {
          hold.release();
          throw error;
        } finally {
          clearInterval(timer);
        }
      },
      cancel() {
        cancelled = true;
        hold.release();
      },
    },
    { highWaterMark: 0 },
  );
}

export function eventStream(events: AsyncIterable<SessionEvent>, hold: Hold): Response {
  async function* frames() {
    for await (const event of events) yield Buffer.from(`id: ${event.offset}\ndata: ${JSON.stringify(event)}\n\n`);
  }
  return new Response(heldBody(frames(), hold, Buffer.from(': keep-alive\n\n')), { headers: SSE_HEADERS });
}
