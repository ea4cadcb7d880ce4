// What every built-in provider does around its own request: learn the host, fit the request to it, check the reply.
import { ProviderError } from '../core/errors.js';
import type { ModelRequest, Provider, StreamEvent } from '../core/provider.js';
import { type Api, type Capabilities, capabilitiesOf, type Host, hostOf } from './capabilities.js';
import type { Endpoint } from './endpoint.js';
import { fitRequest, type FittedRequest } from './fit.js';
import { discover, forget } from './self-hosted/discovery.js';
import { guardWindow } from './self-hosted/window-guard.js';
import { stopAt } from './stop-sequences.js';
import { separateThinkTags } from './think-tags.js';

type Send = (request: FittedRequest) => AsyncIterable<StreamEvent>;

/** Sends what the model and the host accept of a request, after a notice for each change. */
export async function* streamFitted(
  asked: ModelRequest,
  { api, host, told }: { api: Api; host: Host; told?: Partial<Capabilities> },
  send: Send,
): AsyncGenerator<StreamEvent> {
  const { request, notices } = fitRequest(asked, { ...capabilitiesOf({ model: asked.model, api, host }), ...told });
  for (const message of notices) yield { type: 'notice', message };
  const events = request.accepts.thinkTags ? separateThinkTags(send(request)) : send(request);
  yield* api === 'responses' ? stopAt(request.stop, events) : events;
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
  send: (request: FittedRequest, endpoint: Endpoint) => AsyncIterable<StreamEvent>;
}): Provider {
  const { name, vendor, api, resolve, send } = options;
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

    async *stream(asked) {
      const { model, signal } = asked;
      const endpoint = resolve();
      signal.throwIfAborted();
      const server = await servedModel(endpoint, model, signal);
      const host = server?.host ?? hostOf(endpoint.url);
      try {
        yield* streamFitted(asked, { api, host, told: server?.accepts }, (request) => {
          const events = send(request, endpoint);
          return server ? guardWindow({ endpoint, provider: name, server }, request, events) : events;
        });
      } catch (error) {
        // Whatever comes up at this address next may have another window.
        if (error instanceof ProviderError && error.code === 'connection') forget(endpoint, model);
        throw error;
      }
    },
  };
}
