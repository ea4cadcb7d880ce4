// What every built-in provider does around its own request: learn the host, fit the request to it, check the reply.
import { ProviderError } from '../core/errors.js';
import type { MaybePromise } from '../core/json.js';
import type { ModelRequest, Provider, StreamEvent } from '../core/provider.js';
import { produce } from '../platform/produce.js';
import { type Api, type Capabilities, capabilitiesOf, type Host, hostOf } from './capabilities.js';
import type { Endpoint } from './endpoint.js';
import type { Exchange, Filter, Finish } from './exchange.js';
import { fitRequest, type FittedRequest } from './fit.js';
import { discover, forget } from './self-hosted/discovery.js';
import { checkFinish, checkRoom } from './self-hosted/window-guard.js';
import { stopAt } from './stop-sequences.js';
import { separateThinkTags } from './think-tags.js';

/** Where a request goes, and how it is sent there. */
export interface Route {
  api: Api;
  host: Host;
  /** What the server says of the model, which overrides the table. */
  told?: Partial<Capabilities>;
  send(request: FittedRequest): Promise<Exchange>;
  /** Gives the events that take the place of the last one, and may throw after them. */
  checkFinish?(request: FittedRequest, finish: Finish): AsyncIterable<StreamEvent>;
  onFailure?(error: unknown): void;
}

function filterFor(api: Api, { accepts, stop }: FittedRequest): Filter {
  const filters: Filter[] = [];
  if (accepts.thinkTags) filters.push(separateThinkTags());
  if (api === 'responses') filters.push(stopAt(stop));
  return (events) => filters.reduce((filtered, filter) => filter(filtered), events);
}

async function runRequest(asked: ModelRequest, route: Route, emit: (event: StreamEvent) => void): Promise<void> {
  const { api, host, told } = route;
  const { request, notices } = fitRequest(asked, { ...capabilitiesOf({ model: asked.model, api, host }), ...told });
  for (const message of notices) emit({ type: 'notice', message });

  const filter = filterFor(api, request);
  function passOn(events: Iterable<StreamEvent>): void {
    let isSilent = true;
    for (const event of filter(events)) {
      isSilent = false;
      emit(event);
    }
    if (isSilent) emit({ type: 'ping' });
  }

  const exchange = await route.send(request);
  for (const last of await exchange.read(passOn)) {
    if (last.type !== 'finish' || !route.checkFinish) passOn([last]);
    else for await (const event of route.checkFinish(request, last)) passOn([event]);
  }
}

/**
 * Sends what the model and the host accept of a request, after a notice for each change. The stream ends with `finish`,
 * a `ProviderError`, or the reason of an aborted signal. All from the socket to here is synchronous, because each
 * asynchronous generator on the way would cost every token several promises.
 */
export function streamReply(asked: ModelRequest, findRoute: () => MaybePromise<Route>): AsyncIterable<StreamEvent> {
  return produce<StreamEvent>(asked.signal, async (emit, signal) => {
    const route = await findRoute();
    try {
      await runRequest({ ...asked, signal }, route, emit);
    } catch (error) {
      route.onFailure?.(error);
      throw error;
    }
  });
}

/** Only a host that the table does not know is asked what it is. */
async function servedModel(endpoint: Endpoint, model: string, signal: AbortSignal) {
  return hostOf(endpoint.url) === 'unknown' ? discover(endpoint, model, signal) : undefined;
}

/** A provider for an API that servers of the user's own speak too. */
export function compatibleProvider(options: {
  name: string;
  vendor: string;
  api: Api;
  resolve: () => Endpoint;
  send: (request: FittedRequest, endpoint: Endpoint) => Promise<Exchange>;
}): Provider {
  const { name, vendor, api, resolve, send } = options;

  async function findRoute({ model, signal }: ModelRequest): Promise<Route> {
    const endpoint = resolve();
    signal.throwIfAborted();
    const server = await servedModel(endpoint, model, signal);
    const guarded = server && { endpoint, provider: name, server };
    return {
      api,
      host: server?.host ?? hostOf(endpoint.url),
      told: server?.accepts,
      async send(request) {
        if (guarded) await checkRoom(guarded, request);
        return send(request, endpoint);
      },
      checkFinish: guarded && ((request, finish) => checkFinish(guarded, request, finish)),
      onFailure(error) {
        // Whatever comes up at this address next may have another window.
        if (error instanceof ProviderError && error.code === 'connection') forget(endpoint, model);
      },
    };
  }

  return {
    name,
    vendor,

    async contextWindow(model, signal) {
      try {
        return (await servedModel(resolve(), model, signal))?.accepts.window;
      } catch {
        // A bad setting or an abort, which the request itself will report.
        return undefined;
      }
    },

    stream: (asked) => streamReply(asked, () => findRoute(asked)),
  };
}
