import type { StreamEvent } from '../core/provider.js';
import type { TokenCounts } from '../core/usage.js';
import { outboundFetch } from '../platform/http.js';
import { classifyError, type FailureSource, providerError } from './failures.js';

export type Finish = Extract<StreamEvent, { type: 'finish' }>;

/** Turns the events of one wire API into Longhaul's. */
export interface Decoder<WireEvent> {
  read(event: WireEvent): Iterable<StreamEvent>;
  /** Called when the stream has closed. Gives nothing if the API's terminal event never came. */
  end(): [...StreamEvent[], Finish] | undefined;
}

/** Tells what the API has counted so far, unless that is still nothing. */
export function usageSoFar(usage: TokenCounts | undefined): StreamEvent[] {
  return usage && usage.in + usage.out > 0 ? [{ type: 'usage', usage }] : [];
}

/** What the SDK must use for its request. */
export interface Transport {
  fetch: typeof fetch;
  signal: AbortSignal;
}

/** APIs reject half a surrogate pair, which is the only kind of surrogate that `JSON.stringify` escapes. */
function wellFormed(json: string): string {
  if (!json.includes('\\ud')) return json;
  return json.replace(/\\\\|\\ud[89a-f]../g, (escape) => (escape === '\\\\' ? escape : '\\ufffd'));
}

/** Sees what the SDKs hide: keep-alive frames, and error bodies that are not in their own vendor's shape. */
class Wiretap {
  refusal?: { body: string; headers: Headers };
  #wake = () => {};

  readonly fetch: typeof fetch = async (url, init) => {
    const response = await outboundFetch(
      url,
      typeof init?.body === 'string' ? { ...init, body: wellFormed(init.body) } : init,
    );
    if (!response.ok) this.refusal = { body: await response.clone().text(), headers: response.headers };
    if (!response.ok || !response.body) return response;
    const tap = new TransformStream<Uint8Array, Uint8Array>({
      transform: (bytes, output) => {
        this.#wake();
        output.enqueue(bytes);
      },
    });
    return new Response(response.body.pipeThrough(tap), response);
  };

  /** Waits for `pending`, with a ping whenever bytes arrive in the meantime. */
  async *pingUntil<T extends object>(pending: Promise<T>): AsyncGenerator<StreamEvent, T> {
    let settled = false;
    const settle = () => {
      settled = true;
      this.#wake();
    };
    pending.then(settle, settle);
    while (!settled) {
      await new Promise<void>((resolve) => (this.#wake = resolve));
      if (!settled) yield { type: 'ping' };
    }
    return await pending;
  }
}

/** Runs one streamed request. It ends with `finish`, a `ProviderError`, or the reason of an aborted `signal`. */
export async function* exchange<WireEvent>(
  source: FailureSource,
  signal: AbortSignal,
  decoder: Decoder<WireEvent>,
  open: (transport: Transport) => Promise<AsyncIterable<WireEvent>>,
): AsyncGenerator<StreamEvent> {
  signal.throwIfAborted();
  const tap = new Wiretap();
  const connection = new AbortController();
  const hangUp = () => connection.abort();
  signal.addEventListener('abort', hangUp);
  try {
    const events = (yield* tap.pingUntil(open({ fetch: tap.fetch, signal: connection.signal })))[
      Symbol.asyncIterator
    ]();
    for (;;) {
      const next = yield* tap.pingUntil(events.next());
      // The SDKs end an aborted stream as if it were complete.
      signal.throwIfAborted();
      if (next.done) break;
      let isSilent = true;
      // One by one, so that the counts which come with a failure are seen before it.
      for (const event of decoder.read(next.value)) {
        isSilent = false;
        yield event;
      }
      if (isSilent) yield { type: 'ping' };
    }
    const ending = decoder.end();
    if (!ending) throw providerError('cut_stream', source, { message: 'the stream closed before its last event' });
    yield* ending;
  } catch (error) {
    signal.throwIfAborted();
    throw classifyError(error, source, tap.refusal);
  } finally {
    signal.removeEventListener('abort', hangUp);
    hangUp();
  }
}
