import { once } from 'node:events';
import { createServer, type IncomingHttpHeaders, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import { messageOf } from '../../core/errors.js';
import { refuseUnknownOptions } from '../../core/options.js';
import { DISCOVERY_PATHS } from '../../providers/self-hosted/discovery.js';
import { play, type Script, type ScriptedError, type ScriptRequest } from '../script.js';
import { anthropicMessages } from './anthropic.js';
import { chatCompletions } from './chat.js';
import { gemini } from './gemini.js';
import { responses } from './responses.js';
import { parseObject, reject, Rejection, type WireApi } from './wire.js';

const APIS = [anthropicMessages, chatCompletions, responses, gemini];
const CHARACTERS_PER_TOKEN = 3;

export interface ModelServerOptions {
  /** Rejects a request above this many tokens, at three characters of its body to a token. */
  contextWindow?: number;
  /** The only key that is accepted. By default any key is, or none. */
  apiKey?: string;
  /** `false` leaves `requests` empty, so that a long run holds on to no old request. */
  record?: boolean;
}

/** The fields in Longhaul's form are empty if the request could not be read. */
export interface RecordedRequest extends ScriptRequest {
  /** `anthropic`, `chat`, `responses` or `gemini`. */
  api: string;
  path: string;
  headers: IncomingHttpHeaders;
  rawBody: string;
  body: Record<string, unknown>;
  /** Resolves when the response has ended or the client has hung up. */
  closed: Promise<void>;
}

export interface ModelServer {
  /** The `baseURL` for any provider. */
  readonly url: string;
  /** Every request, rejected ones included. */
  readonly requests: RecordedRequest[];
  /** Counts requests even when they are not recorded. */
  readonly requestCount: number;
  /** Why each rejected request was rejected. Such a request uses up no reply of the script. */
  readonly rejections: string[];
  close(): Promise<void>;
}

function isWellFormed(value: unknown): boolean {
  if (typeof value === 'string') return value.isWellFormed();
  return typeof value !== 'object' || !value || Object.entries(value).flat().every(isWellFormed);
}

function parseBody(rawBody: string): Record<string, unknown> {
  const body = parseObject(rawBody, 'The request body');
  return isWellFormed(body) ? body : reject('The request body is not valid JSON: lone surrogate in string');
}

function sendError(response: ServerResponse, api: WireApi, error: ScriptedError): void {
  const { status, retryAfterMs } = error;
  if (retryAfterMs !== undefined) {
    response.setHeader('retry-after-ms', retryAfterMs).setHeader('retry-after', Math.ceil(retryAfterMs / 1000));
  }
  response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(api.errorBody(error)));
}

/** Serves a script on a free loopback port, over the HTTP APIs of real providers and as strictly as they do. */
export async function startModelServer(script: Script, options: ModelServerOptions = {}): Promise<ModelServer> {
  refuseUnknownOptions('startModelServer()', options, ['contextWindow', 'apiKey', 'record']);
  const { contextWindow = Infinity, apiKey, record = true } = options;
  const requests: RecordedRequest[] = [];
  const rejections: string[] = [];
  let received = 0;
  let accepted = 0;

  async function serve(api: WireApi, path: string, incoming: IncomingMessage, response: ServerResponse) {
    const hangUp = new AbortController();
    const closed = new Promise((resolve) => response.once('close', resolve)).then(() => hangUp.abort());
    const { headers } = incoming;
    const rawBody = await text(incoming);
    const unread = { body: {}, model: '', messages: [], tools: [] };
    const request: RecordedRequest = { api: api.name, path, headers, rawBody, closed, ...unread };
    received++;
    if (record) requests.push(request);

    request.body = parseBody(rawBody);
    Object.assign(request, api.read(request.body, path));
    const key = api.keyOf(headers) ?? '';
    if (apiKey !== undefined && key !== apiKey) throw new Rejection(api.wrongKey(key));
    const inputTokens = Math.ceil(rawBody.length / CHARACTERS_PER_TOKEN);
    if (inputTokens > contextWindow) throw new Rejection(api.overflow(inputTokens, contextWindow));

    const { opening, encode } = api.reply(request, request.body);
    const index = accepted++;
    // The Messages API reports the input at the start, so the reply's counts are needed before its last beat.
    let scripted = typeof script === 'function' ? undefined : script[index];
    const watched: Script =
      typeof script === 'function' ? async (...given) => (scripted = await script(...given)) : script;
    const open = () => {
      if (response.headersSent) return response;
      const usage = (typeof scripted === 'object' && scripted?.usage) || { in: inputTokens, out: 0 };
      response.writeHead(200, { 'content-type': 'text/event-stream' }).write(opening(usage));
      return response;
    };
    for await (const beat of play(watched, request, { index, inputTokens, signal: hangUp.signal })) {
      if (beat.type === 'error' && !response.headersSent) return sendError(response, api, beat.error);
      open().write(encode(beat));
    }
    open().end();
  }

  async function route(incoming: IncomingMessage, response: ServerResponse) {
    const path = incoming.url?.split('?')[0] ?? '';
    // A provider that asks which server this is has made no mistake.
    const isDiscovery = incoming.method === 'GET' && DISCOVERY_PATHS.some((asked) => path.endsWith(asked));
    if (isDiscovery) return void response.writeHead(404).end();
    const api = APIS.find((known) => known.path.test(path));
    try {
      if (!api || incoming.method !== 'POST') {
        throw new Rejection({ status: 404, message: `No such endpoint: ${incoming.method} ${path}` });
      }
      await serve(api, path, incoming, response);
    } catch (error) {
      if (error instanceof Rejection) rejections.push(error.message);
      if (response.headersSent || response.destroyed) return void response.destroy();
      const failure = error instanceof Rejection ? error.error : { status: 400, message: messageOf(error) };
      sendError(response, api ?? chatCompletions, failure);
    }
  }

  const server = createServer((incoming, response) => void route(incoming, response));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    requests,
    rejections,
    get requestCount() {
      return received;
    },
    close: () =>
      new Promise((resolve) => {
        server.close(() => resolve());
        server.closeAllConnections();
      }),
  };
}
