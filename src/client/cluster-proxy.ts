// Temporal's client reads some proxy variables by itself, and its worker reads none. Here one decision is made for both.
import type { ConnectionOptions as ClientOptions } from '@temporalio/client';
import { checkTunnel } from '../platform/proxy-connection.js';
import { grpcProxyFor, portOf, ProxyRefusal, type Proxy } from '../platform/proxy-settings.js';

const DEFAULT_PORT = 7233;

/** In the shape that the worker's connection takes. */
export interface ClusterProxy {
  type: 'http-connect';
  /** The proxy's own host and port. */
  targetHost: string;
  basicAuth?: Proxy['login'];
}

const withPort = (address: string) => (/:\d+$/.test(address) ? address : `${address}:${DEFAULT_PORT}`);

function findRoute(address: string): { proxy: Proxy; cluster: URL } | undefined {
  const text = `http://${withPort(address)}`;
  // The SDK reports an address that is not valid.
  if (!URL.canParse(text)) return undefined;
  const cluster = new URL(text);
  const proxy = grpcProxyFor(cluster);
  return proxy && { proxy, cluster };
}

export function clusterProxy(address: string): ClusterProxy | undefined {
  const { proxy } = findRoute(address) ?? {};
  if (!proxy) return undefined;
  if (proxy.url.protocol !== 'http:') {
    throw new ProxyRefusal(
      `Temporal's SDK cannot use the https:// proxy in ${proxy.variable}. Set grpc_proxy to an http:// proxy, or list the cluster's host in no_proxy.`,
    );
  }
  return { type: 'http-connect', targetHost: `${proxy.url.hostname}:${portOf(proxy.url)}`, basicAuth: proxy.login };
}

/** Throws if the cluster's proxy is down or refuses. gRPC would only say that time ran out. */
export async function checkClusterProxy(address: string): Promise<void> {
  const route = findRoute(address);
  if (route) await checkTunnel(route.proxy, route.cluster);
}

/** The client has no option for a proxy. These are the values that gRPC would set if it had chosen this one itself. */
export function clientRoute(address: string, proxy?: ClusterProxy): Pick<ClientOptions, 'address' | 'channelArgs'> {
  const ignoreVariables = { 'grpc.enable_http_proxy': 0 };
  if (!proxy) return { address, channelArgs: ignoreVariables };
  const { targetHost, basicAuth } = proxy;
  return {
    address: targetHost,
    channelArgs: {
      ...ignoreVariables,
      'grpc.default_authority': withPort(address),
      'grpc.http_connect_target': `dns:${withPort(address)}`,
      ...(basicAuth && { 'grpc.http_connect_creds': `${basicAuth.username}:${basicAuth.password}` }),
    },
  };
}
