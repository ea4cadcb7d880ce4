import http, { type IncomingMessage } from 'node:http';
import https from 'node:https';
import { Readable } from 'node:stream';
import { urlToHttpOptions } from 'node:url';
import {
  isJSONRPCRequest,
  StreamableHTTPClientTransport,
  type FetchLike,
  type JSONRPCMessage,
  type TransportSendOptions,
} from '@modelcontextprotocol/client';
import { messageOf } from '../../core/errors.js';
import type { MaybePromise } from '../../core/json.js';
import { addressThrough, connectThrough, refusalIn } from '../../platform/proxy-connection.js';
import { proxyFor, type Proxy } from '../../platform/proxy-settings.js';
import type { HttpConfig } from './config.js';
import { NotDelivered } from './failures.js';

/** The JSON-RPC error code that stands in for an answer whose stream ended without it. */
export const STREAM_ENDED = -31_999;

const BODILESS = [204, 205, 304];

interface RequestOptions {
  method?: string;
  headers: Record<string, string>;
  signal?: AbortSignal;
}

// No socket is reused: a reset on an old one would leave it open whether the request was delivered.
const plain = { request: http.request, agent: new http.Agent(), ready: 'connect' };
const secure = { request: https.request, agent: new https.Agent(), ready: 'secureConnect' };

/** The global `fetch` gives up on five silent minutes, and its idle event stream would hold the process open. */
const fetchInBackground: FetchLike = async (url, init = {}) => {
  const target = new URL(url);
  const options = {
    method: init.method,
    headers: Object.fromEntries(new Headers(init.headers)),
    signal: init.signal ?? undefined,
  };
  const proxy = await beforeDelivery(() => proxyFor(target));
  const incoming = await (proxy ? sendThrough(proxy, target, options, init.body) : send(target, options, init.body));
  const { statusCode: status = 0, headersDistinct } = incoming;
  const body = BODILESS.includes(status) ? void incoming.resume() : (Readable.toWeb(incoming) as ReadableStream);
  const received = Object.entries(headersDistinct).map(([key, values = []]) => [key, values.join(', ')]);
  return new Response(body, { status, headers: Object.fromEntries(received) });
};

function send(target: URL, options: RequestOptions, body: unknown): Promise<IncomingMessage> {
  const { request, agent, ready } = target.protocol === 'https:' ? secure : plain;
  return new Promise((resolve, reject) => {
    let connected = false;
    request(target, { ...options, agent }, resolve)
      .on('socket', (socket) =>
        socket
          .unref()
          .once(ready, () => (connected = true))
          .setKeepAlive(true, 30_000),
      )
      .on('error', (error: NodeJS.ErrnoException) =>
        reject(connected ? error : new NotDelivered(error.message || error.code)),
      )
      .end(body);
  });
}

async function sendThrough(proxy: Proxy, target: URL, options: RequestOptions, body: unknown) {
  const socket = await beforeDelivery(() => connectThrough(proxy, target, { signal: options.signal, ref: false }));
  const route = addressThrough(proxy, target, target.pathname + target.search);
  const headers = { host: target.host, ...options.headers, ...route.headers };
  const { auth } = urlToHttpOptions(target);
  const incoming = await new Promise<IncomingMessage>((resolve, reject) => {
    http
      .request({ ...options, auth, headers, path: route.path, createConnection: () => socket }, resolve)
      .on('error', reject)
      .end(body);
  });
  const refusal = refusalIn(proxy, target, incoming.statusCode ?? 0, incoming.headers['content-type']);
  if (!refusal) return incoming;
  incoming.destroy();
  throw new NotDelivered(refusal.message);
}

/** Runs a step that comes before any byte of the request is sent. */
async function beforeDelivery<T>(step: () => MaybePromise<T>): Promise<T> {
  try {
    return await step();
  } catch (error) {
    throw new NotDelivered(messageOf(error));
  }
}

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
