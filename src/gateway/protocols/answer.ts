import { LonghaulError } from '../../core/errors.js';
import type { SessionEvent } from '../../core/events.js';
import { textOf, type ToolError } from '../../core/messages.js';
import type { StopReason } from '../../core/protocol.js';
import type { ProtocolTurn } from './protocol.js';

export type Prose = 'text' | 'reasoning';

/** A change to one part. Prose is always opened and closed, and a call comes whole, before its one result. */
export type PartUpdate = { id: string } & (
  | { type: 'open' | 'close'; kind: Prose }
  | { type: 'delta'; kind: Prose; delta: string }
  | { type: 'call'; name: string; input: unknown }
  | { type: 'result'; output: string; error?: undefined }
  | { type: 'result'; error: ToolError }
);

export type Ending =
  | { type: 'finished'; stopReason: StopReason }
  | { type: 'cancelled' | 'failed'; code: string; message: string };

export type Update =
  | PartUpdate
  /** These parts, all closed by now, are not part of the answer. */
  | { type: 'retract'; ids: Set<string> }
  /** Nothing so far can be retracted any more. */
  | { type: 'commit' }
  | { type: 'step-end' }
  | Ending;

interface Call {
  name: string;
  /** The provider runs it, within an attempt that may yet be lost. */
  byProvider: boolean;
  written: string;
  announced?: boolean;
}

/** Reduces a turn's events to what a chat shows. */
class Answer {
  readonly #prose = new Map<string, Prose>();
  readonly #calls = new Map<string, Call>();

  *apply(event: SessionEvent): Generator<Update> {
    const idOf = (partId: string) => `${event.turnId}.${partId}`;
    if (event.type === 'part:start') {
      const { part } = event;
      const id = idOf(part.id);
      if (part.type === 'action') {
        this.#calls.set(id, { name: part.detail.name, byProvider: part.kind === 'provider-tool', written: '' });
      } else if (part.type === 'text' || part.type === 'thinking') {
        const kind = part.type === 'text' ? 'text' : 'reasoning';
        this.#prose.set(id, kind);
        yield { type: 'open', id, kind };
      }
    } else if (event.type === 'step:reset') {
      const ids = new Set(event.partIds.map(idOf));
      for (const id of ids) {
        this.#calls.delete(id);
        yield* this.#close(id);
      }
      yield { type: 'retract', ids };
    } else if (event.type === 'step:end') {
      yield* this.#closeProse();
      yield { type: 'commit' };
      yield { type: 'step-end' };
    } else if ('partId' in event) yield* this.#applyToPart(idOf(event.partId), event);
  }

  /** Leaves nothing open, as after a cancel. */
  *settle(): Generator<Update> {
    yield* this.#closeProse();
    const error = { type: 'interrupted', message: 'The turn ended before this call had a result.' };
    for (const [id, { announced }] of this.#calls) if (announced) yield { type: 'result', id, error };
  }

  *#applyToPart(id: string, event: SessionEvent): Generator<Update> {
    const [kind, call] = [this.#prose.get(id), this.#calls.get(id)];
    if (event.type === 'part:end') yield* this.#close(id);
    else if (kind && 'delta' in event) yield { type: 'delta', id, kind, delta: event.delta };
    if (!call) return;
    if (event.type === 'action:args-delta') call.written += event.delta;
    else if (event.type === 'action:running') yield* this.#announce(id, call, event.parameters ?? event.input);
    else if (event.type === 'action:complete' || event.type === 'action:error') {
      yield* this.#announce(id, call);
      this.#calls.delete(id);
      if ('error' in event) yield { type: 'result', id, error: event.error };
      else yield { type: 'result', id, output: textOf(event.result.content) };
    }
  }

  *#announce(id: string, call: Call, input?: unknown): Generator<Update> {
    if (call.announced) return;
    call.announced = true;
    // Tools run only once the workflow has the reply, which is long before `step:end` if they are slow.
    if (!call.byProvider) yield { type: 'commit' };
    yield { type: 'call', id, name: call.name, input: input ?? parseWritten(call.written) };
  }

  *#close(id: string): Generator<Update> {
    const kind = this.#prose.get(id);
    this.#prose.delete(id);
    if (kind) yield { type: 'close', id, kind };
  }

  *#closeProse(): Generator<Update> {
    for (const id of this.#prose.keys()) yield* this.#close(id);
  }
}

/** The arguments of a call that never ran. Its error says what is wrong with them. */
function parseWritten(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return {};
  }
}

/** The updates of a turn. The last is its `Ending`, even if the events cannot be read. */
export async function* updatesOf({ events, result }: ProtocolTurn): AsyncGenerator<Update> {
  const answer = new Answer();
  try {
    let last: SessionEvent | undefined;
    for await (const event of events) yield* answer.apply((last = event));
    if (last && last.type !== 'turn:end') throw new Error('The events ended in mid-turn.');
    const outcome = await result();
    yield* answer.settle();
    yield { type: 'commit' };
    if (outcome.ok) return yield { type: 'finished', stopReason: outcome.stopReason };
    const { kind, code, message } = outcome.error;
    yield { type: kind === 'abort' ? 'cancelled' : 'failed', code, message };
  } catch (error) {
    // The error's own message can name hosts and files, which a front end's user should not see.
    const code = error instanceof LonghaulError ? error.code : 'STREAM_LOST';
    yield { type: 'failed', code, message: 'The gateway lost the turn. Repeat the request to follow it again.' };
  }
}
