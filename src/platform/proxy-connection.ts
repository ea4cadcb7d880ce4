// Talks to a proxy as curl does: HTTPS goes through a CONNECT tunnel, and plain HTTP is sent with its whole URL.
import { once } from 'node:events';
import { request, type IncomingMessage } from 'node:http';
import net, { type Socket } from 'node:net';
import tls from 'node:tls';
import { messageOf } from '../core/errors.js';
import { hostOf, portOf, ProxyRefusal, type Proxy } from './proxy-settings.js';

const CONNECT_LIMIT_MS = 30_000;
const KEEP_ALIVE_MS = 30_000;

interface ConnectOptions {
  signal?: AbortSignal;
  /** False for a connection that must not keep the process alive. */
  ref?: boolean;
}

/** A socket for HTTP requests to `target`. Each request on it must be addressed by `addressThrough`. */
export async function connectThrough(proxy: Proxy, target: URL, options: ConnectOptions = {}): Promise<Socket> {
  if (target.protocol === 'http:') return withProxySocket(proxy, target, options, async (socket) => socket);
  return withProxySocket(proxy, target, options, async (socket, signal) => {
    await requestTunnel(socket, proxy, target, signal);
    const secure = tls.connect({ socket, ...tlsNames(target) });
    await once(secure, 'secureConnect', { signal });
    return secure;
  });
}

/** Throws unless the proxy opens a tunnel to `target`. */
export function checkTunnel(proxy: Proxy, target: URL): Promise<void> {
  return withProxySocket(proxy, target, {}, async (socket, signal) => {
    await requestTunnel(socket, proxy, target, signal);
    socket.destroy();
  });
}

/** The request target and the further headers for a path at `target`. The proxy's login never enters a tunnel. */
export function addressThrough(proxy: Proxy, target: URL, path: string) {
  if (target.protocol === 'https:') return { path, headers: {} };
  return { path: target.origin + path, headers: loginHeader(proxy) };
}

/**
 * The error for a response that is the proxy's refusal. With no tunnel, a 403 may come from the proxy or from the
 * server. APIs refuse in JSON, so any other 403 is put down to the proxy.
 */
export function refusalIn(proxy: Proxy, target: URL, status: number, contentType = ''): ProxyRefusal | undefined {
  const refused = status === 407 || (status === 403 && !/json/i.test(contentType));
  return target.protocol === 'http:' && refused ? refusal(proxy, target, status) : undefined;
}

/** Connects to the proxy and runs `setUp` on the socket, within one time limit. A failure names the proxy. */
async function withProxySocket<T>(
  proxy: Proxy,
  target: URL,
  { signal: cancelled, ref = true }: ConnectOptions,
  setUp: (socket: Socket, signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const late = AbortSignal.timeout(CONNECT_LIMIT_MS);
  const signal = cancelled ? AbortSignal.any([cancelled, late]) : late;
  const isSecure = proxy.url.protocol === 'https:';
  const address = { host: hostOf(proxy.url), port: portOf(proxy.url) };
  const socket = isSecure ? tls.connect({ ...address, ...tlsNames(proxy.url) }) : net.connect(address);
  socket.setNoDelay().setKeepAlive(true, KEEP_ALIVE_MS);
  if (!ref) socket.unref();
  try {
    await once(socket, isSecure ? 'secureConnect' : 'connect', { signal });
    return await setUp(socket, signal);
  } catch (error) {
    socket.destroy();
    cancelled?.throwIfAborted();
    if (error instanceof ProxyRefusal) throw error;
    // A name with several addresses fails once for each.
    const failure: unknown = error instanceof AggregateError ? error.errors[0] : error;
    const reason = late.aborted ? `no answer in ${CONNECT_LIMIT_MS / 1000} s` : messageOf(failure);
    // With no `cause`, because callers report the innermost one, and that would not name the proxy.
    throw new Error(`no connection to ${target.host} through the proxy ${nameOf(proxy)}: ${reason}`);
  }
}

async function requestTunnel(socket: Socket, proxy: Proxy, target: URL, signal: AbortSignal): Promise<void> {
  const authority = `${target.hostname}:${portOf(target)}`;
  const headers = { host: authority, connection: 'keep-alive', ...loginHeader(proxy) };
  const asking = request({ method: 'CONNECT', path: authority, headers, createConnection: () => socket });
  // Destroying the socket after a failure would otherwise raise an error that nobody handles.
  asking.on('error', () => {}).end();
  const [{ statusCode: status = 0 }] = (await once(asking, 'connect', { signal })) as [IncomingMessage];
  const mayPass = status >= 500 || status === 408 || status === 429;
  if (mayPass) throw new Error(`it answered ${status}`);
  if (status >= 300) throw refusal(proxy, target, status);
}

function refusal(proxy: Proxy, target: URL, status: number): ProxyRefusal {
  const fix =
    status === 407
      ? `Put a user and password that it accepts in ${proxy.variable}.`
      : `Have the proxy allow ${target.hostname}, or list that host in no_proxy.`;
  return new ProxyRefusal(`The proxy ${nameOf(proxy)} refused the request to ${target.host} (${status}). ${fix}`);
}

const nameOf = ({ url, variable }: Proxy) => `${url.host} (${variable})`;

/** TLS checks the certificate against `host`. It may not send an IP address as the server's name. */
function tlsNames(url: URL) {
  const host = hostOf(url);
  return { host, servername: net.isIP(host) ? undefined : host };
}

function loginHeader({ login }: Proxy): Record<string, string> {
  if (!login) return {};
  return { 'proxy-authorization': `Basic ${Buffer.from(`${login.username}:${login.password}`).toString('base64')}` };
}
