const KEEP_ALIVE_MS = 15_000;

/** Server-sent events, read from `data` only as fast as the client takes them. Each string must be one line. */
export function dataStream(data: AsyncGenerator<string>, headers: Record<string, string> = {}): Response {
  const encoder = new TextEncoder();
  let timer: NodeJS.Timeout | undefined;
  let cancelled = false;
  const body = new ReadableStream<Uint8Array>({
    async pull(controller) {
      const keepAlive = () => controller.desiredSize! > 0 && controller.enqueue(encoder.encode(': keep-alive\n\n'));
      timer = setInterval(keepAlive, KEEP_ALIVE_MS).unref();
      const next = await data.next().finally(() => clearInterval(timer));
      if (cancelled) return;
      if (next.done) controller.close();
      else controller.enqueue(encoder.encode(`data: ${next.value}\n\n`));
    },
    cancel() {
      cancelled = true;
      clearInterval(timer);
      // Not awaited: it queues behind a read that is waiting for the next event.
      data.return(undefined).catch(() => {});
    },
  });
  return new Response(body, {
    headers: {
      'content-type': 'text/event-stream',
      'cache-control': 'no-cache',
      'x-accel-buffering': 'no',
      ...headers,
    },
  });
}
