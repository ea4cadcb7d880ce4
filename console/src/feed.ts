import { createParser } from 'eventsource-parser';
import { useEffect, useState } from 'preact/hooks';
import { Transcript, type SessionEvent, type TurnEvent } from '../../src/events.js';
import { request, sessionPath } from './api.js';

/** A long session shows its last events at once, and the rest when it has loaded. */
const TAIL_EVENTS = 400;
const RECONNECT_MS = 1000;

export interface Step {
  /** How large the model's context was. */
  tokens: number;
  cost?: number;
}

/** A session's events, reduced. */
export class Feed {
  readonly transcript = new Transcript();
  readonly steps: Step[] = [];

  constructor(readonly isWhole: boolean) {}

  apply(event: SessionEvent): void {
    this.transcript.apply(event);
    if (event.type === 'step:end')
      this.steps.push({ tokens: event.contextTokens ?? event.usage.in, cost: event.usage.cost });
    const retry = retryNote(event, event.offset);
    if (retry) this.transcript.apply(retry);
  }
}

/** The reducer removes a lost attempt without a trace, so a note takes its place. */
function retryNote(event: TurnEvent, offset: number): TurnEvent | undefined {
  const { turnId } = event;
  if (event.type === 'action:child-event') {
    const inner = retryNote(event.event, offset);
    return inner && { type: event.type, turnId, partId: event.partId, event: inner };
  }
  if (event.type !== 'step:reset' || event.retryInMs === undefined) return;
  const wait = event.retryInMs ? ` after ${Math.ceil(event.retryInMs / 1000)} s` : '';
  return {
    type: 'part:start',
    turnId,
    part: { id: `${RETRY_PREFIX}${offset}`, type: 'text', text: `Retry${wait}: ${event.reason}` },
  };
}

export const RETRY_PREFIX = 'retry:';

/** Reads from an offset until `take` returns false, reconnecting where it left off. */
async function read(
  sessionId: string,
  from: number,
  signal: AbortSignal,
  take: (event: SessionEvent) => boolean,
): Promise<void> {
  for (let wanted = true; wanted && !signal.aborted;) {
    // A browser has few connections for each host, so a hidden tab gives its own back.
    while (document.hidden)
      await new Promise((resolve) => document.addEventListener('visibilitychange', resolve, { once: true }));
    const hidden = new AbortController();
    document.addEventListener('visibilitychange', () => hidden.abort(), { signal: hidden.signal });
    const parser = createParser({
      onEvent({ data }) {
        const event = JSON.parse(data) as SessionEvent;
        from = event.offset + 1;
        wanted &&= take(event);
      },
    });
    try {
      const { body } = await request(`${sessionPath(sessionId)}/events?from=${from}`, {
        signal: AbortSignal.any([signal, hidden.signal]),
      });
      const reader = body!.pipeThrough(new TextDecoderStream()).getReader();
      for (let chunk; wanted && !(chunk = await reader.read()).done;) parser.feed(chunk.value);
      await reader.cancel();
    } catch {
      // The polls of the page show that the gateway is away.
    }
    hidden.abort();
    if (wanted) await new Promise((resolve) => setTimeout(resolve, RECONNECT_MS));
  }
}

/** Follows a session, and renders at most once a frame. `length` is that of its log when the page opened it. */
export function useFeed(sessionId: string, length: number): Feed {
  const [start] = useState(Math.max(0, length - TAIL_EVENTS));
  const [{ feed }, show] = useState(() => ({ feed: new Feed(start === 0) }));
  useEffect(() => {
    const stopped = new AbortController();
    let current = feed;
    let frame = 0;
    const redraw = () => (frame ||= requestAnimationFrame(() => ((frame = 0), show({ feed: current }))));
    const tail: SessionEvent[] = [];

    async function loadEarlier(): Promise<void> {
      const whole = new Feed(true);
      await read(sessionId, 0, stopped.signal, (event) => (whole.apply(event), event.offset < start - 1));
      for (const event of tail.splice(0)) whole.apply(event);
      current = whole;
      redraw();
    }

    void read(sessionId, start, stopped.signal, (event) => {
      if (!current.isWhole) tail.push(event);
      if (start && event.offset === length - 1) void loadEarlier();
      current.apply(event);
      redraw();
      return true;
    });
    return () => (stopped.abort(), cancelAnimationFrame(frame));
  }, [sessionId]);
  return feed;
}
