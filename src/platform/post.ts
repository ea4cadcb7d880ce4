// Posts a model request. `fetch` and its web streams cost several times what the socket does, for each request and for
// each token, so this goes straight to the dispatcher that `fetch` would use, whenever that comes to the same thing.
import { pipeline } from 'node:stream';
import { createUnzip } from 'node:zlib';
import { Channel } from './channel.js';
import { dispatcher, outboundFetch } from './http.js';

export interface Post {
  headers: Headers;
  body: Buffer;
  /** Nothing else bounds the wait, or closes the connection of a reply that is not read to its end. */
  signal: AbortSignal;
}

export interface Answer {
  status: number;
  headers: [name: string, value: string][];
  body: Channel<Uint8Array>;
}

const REDIRECTS = [301, 302, 303, 307, 308];

export async function post(url: URL, request: Post): Promise<Answer> {
  if (!hasNodeFetch() || dispatcher.isMockActive) return postWithFetch(url, request);
  const answer = await dispatch(url, request);
  // `fetch` knows which headers may follow a redirect.
  return REDIRECTS.includes(answer.status) ? postWithFetch(url, request) : decompressed(answer);
}

/** False if the program, a framework or a mocking library has put its own in place, even before we were loaded. */
const hasNodeFetch = () => String(fetch).includes('internal/deps/undici');

async function postWithFetch(url: URL, { headers, body, signal }: Post): Promise<Answer> {
  // As text, which is what mocks match.
  const response = await outboundFetch(url.href, { method: 'POST', headers, body: body.toString(), signal });
  const chunks = Channel.from<Uint8Array>(response.body ?? new Blob([]).stream());
  return { status: response.status, headers: [...response.headers], body: chunks };
}

function dispatch(url: URL, { headers, body, signal }: Post): Promise<Answer> {
  signal.throwIfAborted();
  return new Promise((resolve, reject) => {
    const chunks = new Channel<Uint8Array>();
    let hangUp: ((reason: Error) => void) | undefined;
    const fail = (error: unknown) => {
      signal.removeEventListener('abort', abort);
      reject(error);
      chunks.fail(error);
    };
    const abort = () => {
      fail(signal.reason);
      hangUp?.(signal.reason as Error);
    };
    signal.addEventListener('abort', abort);

    const sent = { accept: '*/*', 'accept-encoding': 'identity', ...Object.fromEntries(headers) };
    dispatcher.dispatch(
      { origin: url.origin, path: url.pathname + url.search, method: 'POST', headers: sent, body },
      // The callbacks that Node's `fetch` uses, which every version of the dispatcher takes.
      {
        onConnect(abortRequest) {
          hangUp = abortRequest;
          if (signal.aborted) abort();
        },
        onHeaders(status, namesAndValues) {
          if (status >= 200) resolve({ status, headers: inPairs(namesAndValues), body: chunks });
          return true;
        },
        onData(chunk) {
          chunks.push(chunk);
          return true;
        },
        onComplete() {
          signal.removeEventListener('abort', abort);
          chunks.close();
        },
        onError: fail,
      },
    );
  });
}

function inPairs(namesAndValues: Buffer[]): Answer['headers'] {
  const texts = namesAndValues.map((bytes) => bytes.toString('latin1'));
  return texts.flatMap((name, index) => (index % 2 ? [] : [[name.toLowerCase(), texts[index + 1]!]]));
}

/** Some gateways compress though they were asked not to. */
function decompressed(answer: Answer): Answer {
  const isCompressed = answer.headers.some(
    ([name, value]) => name === 'content-encoding' && /gzip|deflate/i.test(value),
  );
  // A failure reaches whoever reads the body.
  return isCompressed ? { ...answer, body: Channel.from(pipeline(answer.body, createUnzip(), () => {})) } : answer;
}
