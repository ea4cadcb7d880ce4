import type { StreamEvent } from '../core/provider.js';
import type { Filter } from './exchange.js';

/** Stop sequences for an API that has none. The rest of the reply is still read, for its usage, and dropped. */
export function stopAt(stop: string | string[] = []): Filter {
  const sequences = [stop].flat().filter(Boolean);
  if (!sequences.length) return (events) => events;
  const longest = Math.max(...sequences.map(({ length }) => length));
  let held: Extract<StreamEvent, { type: 'text' }> | undefined;
  let stopped = false;
  return function* (events) {
    for (const event of events) {
      if (event.type === 'ping' || event.type === 'usage') {
        yield event;
        continue;
      }
      if (stopped) {
        yield event.type === 'finish' ? { ...event, reason: 'end_turn' } : { type: 'ping' };
        continue;
      }
      const continues = event.type === 'text' && event.index === held?.index;
      if (held && !continues) yield held;
      const text = (continues ? (held?.delta ?? '') : '') + (event.type === 'text' ? event.delta : '');
      held = undefined;
      if (event.type !== 'text') {
        yield event;
        continue;
      }
      const found = Math.min(...sequences.map((sequence) => text.indexOf(sequence)).filter((at) => at >= 0));
      stopped = found !== Infinity;
      // The end of the text may be the start of a sequence.
      const safe = stopped ? found : Math.max(0, text.length - longest + 1);
      yield { ...event, delta: text.slice(0, safe) };
      if (!stopped) held = { ...event, delta: text.slice(safe) };
    }
  };
}
