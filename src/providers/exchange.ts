import { text } from 'node:stream/consumers';
import type { StreamEvent } from '../core/provider.js';
import type { TokenCounts } from '../core/usage.js';
import type { Channel } from '../platform/channel.js';
import { post } from '../platform/post.js';
import type { RequestBody } from './body.js';
import { classifyError, type FailureSource, providerError } from './failures.js';

export type Finish = Extract<StreamEvent, { type: 'finish' }>;
export type Ending = [...StreamEvent[], Finish];

/** Turns the events of one wire API into Longhaul's. */
export interface Decoder<WireEvent> {
  read(event: WireEvent): Iterable<StreamEvent>;
  /** Called when the stream has closed. Gives nothing if the API's terminal event never came. */
  end(): Ending | undefined;
}

/** Rewrites a stream's events. It is called for each batch in turn, and may hold something back for a later one. */
export type Filter = (events: Iterable<StreamEvent>) => Iterable<StreamEvent>;

/** Tells what the API has counted so far, unless that is still nothing. */
export function usageSoFar(usage: TokenCounts | undefined): StreamEvent[] {
  return usage && usage.in + usage.out > 0 ? [{ type: 'usage', usage }] : [];
}

/** What the SDK must use for its request. */
export interface Transport {
  /** Makes the SDK's `fetch`. `forSdk` gets the body of a reply that is no refusal, and gives what the SDK is to read. */
  fetcher(forSdk: (body: Channel<Uint8Array>) => AsyncIterable<Uint8Array> | null): typeof fetch;
  signal: AbortSignal;
}

/** A request that the API has accepted, and whose reply is arriving. It must be read. */
export interface Exchange {
  /**
   * Passes on the events in each piece of the reply as it arrives, and resolves to the last events. Throws a
   * `ProviderError`, or the reason of an aborted signal. The connection is then closed.
   */
  read(onPiece: (events: Iterable<StreamEvent>) => void): Promise<Ending>;
}

export interface ExchangeOptions<Piece> {
  source: FailureSource;
  signal: AbortSignal;
  body: RequestBody;
  decoder: Decoder<Piece>;
  /** Has the SDK send `body.outline`. */
  open(this: void, transport: Transport): Promise<Channel<Piece>>;
}

/** The highest status that a `Response` can be made with. */
const LAST_STATUS = 599;
const CLOSED = new DOMException('The request was closed.', 'AbortError');

/** Sends one request. Throws a `ProviderError`, or the reason of an aborted `signal`. */
export async function startExchange<Piece>(options: ExchangeOptions<Piece>): Promise<Exchange> {
  const { source, signal, body, decoder, open } = options;
  signal.throwIfAborted();
  const connection = new AbortController();
  const close = () => {
    signal.removeEventListener('abort', close);
    // With a reason, or each request would pay for the stack trace of a new one.
    connection.abort(CLOSED);
  };
  signal.addEventListener('abort', close);

  /** The SDKs lose an error's body if it is not in their own vendor's shape. */
  let refusal: { body: string; headers: Headers } | undefined;
  const fetcher: Transport['fetcher'] = (forSdk) => async (url, init) => {
    const answer = await post(new URL(url as string | URL), {
      headers: init?.headers instanceof Headers ? init.headers : new Headers(init?.headers),
      body: body.fillIn(init?.body as string),
      signal: connection.signal,
    });
    if (answer.status < 300) return new Response(forSdk(answer.body));
    refusal = { body: await text(answer.body), headers: new Headers(answer.headers) };
    const status = Math.min(answer.status, LAST_STATUS);
    return new Response(refusal.body || null, { status, headers: refusal.headers });
  };
  function fail(error: unknown): never {
    close();
    signal.throwIfAborted();
    throw classifyError(error, source, refusal);
  }

  const pieces = await open({ fetcher, signal: connection.signal }).catch(fail);
  async function read(onPiece: (events: Iterable<StreamEvent>) => void): Promise<Ending> {
    await pieces.forEach((piece) => onPiece(decoder.read(piece)));
    // Google's SDK ends an aborted stream as if it were complete.
    signal.throwIfAborted();
    const ending = decoder.end();
    if (!ending) throw providerError('cut_stream', source, { message: 'the stream closed before its last event' });
    close();
    return ending;
  }
  return { read: (onPiece) => read(onPiece).catch(fail) };
}
