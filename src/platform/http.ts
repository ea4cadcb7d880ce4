import type { Dispatcher } from 'undici';
import { dispatcherFor } from './proxy-dispatcher.js';
import { proxyFor } from './proxy-settings.js';

/** Where Node's `fetch` and every copy of undici keep the dispatcher that a program may replace with its own. */
const GLOBAL_DISPATCHER = Symbol.for('undici.globalDispatcher.1');

const globalDispatcher = () =>
  Reflect.get(globalThis, GLOBAL_DISPATCHER) as (Dispatcher & { isMockActive?: boolean }) | undefined;

/** `fetch` calls this for each request, and again for each redirect, whose host may need another route. */
export const dispatcher = {
  dispatch(options: Dispatcher.DispatchOptions, handler: Dispatcher.DispatchHandler): boolean {
    const proxy = proxyFor(new URL(options.origin!));
    const route = proxy ? dispatcherFor(proxy) : globalDispatcher()!;
    return route.dispatch({ ...options, headersTimeout: 0, bodyTimeout: 0 }, handler);
  },
  /** `fetch` asks, and then gives undici's `MockAgent` a body that it can match. */
  get isMockActive() {
    return globalDispatcher()?.isMockActive;
  },
};

/**
 * The `fetch` for requests to model APIs and their login servers. It follows the proxy variables. It does not give up
 * after five silent minutes as the global one does, so the caller's `signal` must bound the wait.
 */
export const outboundFetch: typeof fetch = (url, init) => fetch(url, { ...init, dispatcher } as unknown as RequestInit);
