import { createRequire } from 'node:module';
import type * as undici from 'undici';
import type { Dispatcher } from 'undici';
import { addressThrough, connectThrough, refusalIn } from './proxy-connection.js';
import type { Proxy } from './proxy-settings.js';

const require = createRequire(import.meta.url);

const dispatchers = new Map<string, Dispatcher>();

/** What `fetch` sends its requests with to reach them through a proxy. It keeps its connections for later requests. */
export function dispatcherFor(proxy: Proxy): Dispatcher {
  const key = JSON.stringify(proxy);
  if (!dispatchers.has(key)) dispatchers.set(key, createDispatcher(proxy));
  return dispatchers.get(key)!;
}

/** undici's own `ProxyAgent` would not say which proxy failed, and `fetch` reports its 407 with no reason at all. */
function createDispatcher(proxy: Proxy): Dispatcher {
  // Loaded here, so that only programs behind a proxy pay for it.
  const { Agent } = require('undici') as typeof undici;
  const agent = new Agent({
    connect({ protocol, host }, done) {
      connectThrough(proxy, new URL(`${protocol}//${host}`)).then(
        (socket) => done(null, socket),
        (error: Error) => done(error, null),
      );
    },
  });
  return agent.compose((dispatch) => (options, handler) => {
    const target = new URL(options.origin!);
    const { path, headers } = addressThrough(proxy, target, options.path);
    const request = { ...options, path, headers: { ...(options.headers as Record<string, string>), ...headers } };
    return dispatch(request, failingOnRefusal(handler, proxy, target));
  });
}

function failingOnRefusal(handler: Dispatcher.DispatchHandler, proxy: Proxy, target: URL): Dispatcher.DispatchHandler {
  return {
    onRequestStart: (...args) => handler.onRequestStart?.(...args),
    onResponseStart(controller, status, headers, statusText) {
      const refusal = refusalIn(proxy, target, status, headers['content-type']?.toString());
      if (refusal) controller.abort(refusal);
      else handler.onResponseStart?.(controller, status, headers, statusText);
    },
    onResponseData: (...args) => handler.onResponseData?.(...args),
    onResponseEnd: (...args) => handler.onResponseEnd?.(...args),
    onResponseError: (...args) => handler.onResponseError?.(...args),
  };
}
