import { LonghaulError } from '../core/errors.js';
import type { SessionEvent } from '../core/events.js';
import { refuseUnknownOptions } from '../core/options.js';
import type { Store } from '../stores/store.js';
import { keepAlive } from './keep-alive.js';

export interface EventsOptions {
  /** The first offset to yield. The default is 0: the whole log. */
  from?: number;
  /** `false` ends the iteration at the end of the log, instead of waiting for more. */
  follow?: boolean;
  /** Ends the iteration. */
  signal?: AbortSignal;
}

/** Reads a session's log. It pulls, so a slow reader holds nothing up and buffers one page. */
export async function* streamEvents(
  opening: () => Promise<Store>,
  sessionId: string,
  options: EventsOptions = {},
): AsyncGenerator<SessionEvent, void> {
  refuseUnknownOptions('events()', options, ['from', 'follow', 'signal']);
  const { from = 0, follow = true, signal } = options;
  if (!Number.isSafeInteger(from) || from < 0) {
    throw new LonghaulError('INVALID_OPTION', `"from" must be an offset, 0 or more, not ${from}.`);
  }
  const store = await opening();
  let wake = () => {};
  const onChange = () => wake();
  const unwatch = follow ? store.watchAll(sessionId, onChange) : undefined;
  signal?.addEventListener('abort', onChange);
  try {
    for (let next = from; !signal?.aborted;) {
      const changed = new Promise<void>((resolve) => (wake = resolve));
      const { events, isLast } = await store.eventPage(sessionId, next);
      next += events.length;
      for (const event of events) if (!signal?.aborted) yield event;
      if (!isLast) continue;
      if (!follow) return;
      await keepAlive(() => changed);
    }
  } finally {
    unwatch?.();
    signal?.removeEventListener('abort', onChange);
  }
}
