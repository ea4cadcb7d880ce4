import http, { type IncomingMessage } from 'node:http';
import https from 'node:https';
import { Readable } from 'node:stream';
import {
  isJSONRPCRequest,
  StreamableHTTPClientTransport,
  type FetchLike,
  type JSONRPCMessage,
  type TransportSendOptions,
} from '@modelcontextprotocol/client';
import type { HttpConfig } from './config.js';
import { NotDelivered } from './failures.js';

/** The JSON-RPC error code that stands in for an answer whose stream ended without it. */
export const STREAM_ENDED = -31_999;

const BODILESS = [204, 205, 304];

// No socket is reused: a reset on an old one would leave it open whether the request was delivered.
const plain = { request: http.request, agent: new http.Agent(), ready: 'connect' };
const secure = { request: https.request, agent: new https.Agent(), ready: 'secureConnect' };

/** The global `fetch` gives up on five silent minutes, and its idle event stream would hold the process open. */
const fetchInBackground: FetchLike = async (url, init = {}) => {
  const { request, agent, ready } = new URL(url).protocol === 'https:' ? secure : plain;
  const headers = Object.fromEntries(new Headers(init.headers));
  const incoming = await new Promise<IncomingMessage>((resolve, reject) => {
    let connected = false;
    request(url, { agent, headers, method: init.method, signal: init.signal ?? undefined }, resolve)
      .on('socket', (socket) =>
        socket
          .unref()
          .once(ready, () => (connected = true))
          .setKeepAlive(true, 30_000),
      )
      .on('error', (error: NodeJS.ErrnoException) =>
        reject(connected ? error : new NotDelivered(error.message || error.code)),
      )
      .end(init.body);
  });
  const { statusCode: status = 0, headersDistinct } = incoming;
  const body = BODILESS.includes(status) ? void incoming.resume() : (Readable.toWeb(incoming) as ReadableStream);
  const received = Object.entries(headersDistinct).map(([key, values = []]) => [key, values.join(', ')]);
  return new Response(body, { status, headers: Object.fromEntries(received) });
};

export class HttpTransport extends StreamableHTTPClientTransport {
  readonly #unanswered = new Map<unknown, AbortController>();

  constructor({ url, headers }: HttpConfig) {
    super(new URL(url), {
      fetch: fetchInBackground,
      requestInit: { headers },
      reconnectionScheduler(reconnect, delay) {
        const timer = setTimeout(reconnect, delay).unref();
        return () => clearTimeout(timer);
      },
    });
    // The client calls this before its own handler.
    this.onmessage = (message) => {
      if (!('method' in message)) this.#unanswered.delete(message.id);
    };
  }

  /** Left alone, the SDK waits out its timeout on a broken stream, and keeps the stream of a cancelled call open. */
  override async send(message: JSONRPCMessage, options?: TransportSendOptions): Promise<void> {
    if ('method' in message && message.method === 'notifications/cancelled') {
      const id = message.params?.requestId;
      return super.send(message, options).finally(() => {
        this.#unanswered.get(id)?.abort();
        this.#unanswered.delete(id);
      });
    }
    if (!isJSONRPCRequest(message)) return super.send(message, options);
    const { id } = message;
    const stream = new AbortController();
    const onRequestStreamEnd = () => {
      options?.onRequestStreamEnd?.();
      if (!this.#unanswered.has(id)) return;
      this.onmessage?.({ jsonrpc: '2.0', id, error: { code: STREAM_ENDED, message: 'the response was cut off' } });
    };
    this.#unanswered.set(id, stream);
    options?.requestSignal?.addEventListener('abort', () => this.#unanswered.delete(id));
    try {
      await super.send(message, {
        ...options,
        requestSignal: options?.requestSignal ?? stream.signal,
        onRequestStreamEnd,
      });
    } catch (error) {
      this.#unanswered.delete(id);
      throw error;
    }
  }
}
