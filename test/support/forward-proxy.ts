import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer, request as send } from 'node:http';
import { connect } from 'node:net';
import { createServer as createTlsServer } from 'node:tls';
import { onTestFinished } from 'vitest';

export const portOf = (address) => Number(/:(\d+)(\/|$)/.exec(address)![1]);

/** Starts a server on a free loopback port until the test ends, and returns the port. */
export async function listen(server): Promise<number> {
  const sockets = new Set<any>();
  server.on('connection', (socket) => sockets.add(socket));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return server.address().port;
}

function join(socket, port) {
  const other = connect(port, '127.0.0.1');
  for (const side of [socket, other]) side.on('error', () => {}).on('close', () => (socket.end(), other.end()));
  socket.pipe(other).pipe(socket);
}

/** Puts TLS in front of a loopback port, and returns the new port. */
export function withTls(port, { cert, key }) {
  return listen(createTlsServer({ cert: readFileSync(cert), key: readFileSync(key) }, (socket) => join(socket, port)));
}

/**
 * A company's proxy. It knows only the hosts in `routes`, each a `host:port` with the loopback port behind it, and
 * refuses all others with 403. It opens no tunnel to port 80. With a `login`, it answers 407 to those who lack it.
 */
export async function forwardProxy(routes: Record<string, number>, login?: { username: string; password: string }) {
  const requests: string[] = [];
  const expected = login && `Basic ${Buffer.from(`${login.username}:${login.password}`).toString('base64')}`;
  function refusalOf({ method, url, headers }, authority) {
    requests.push(`${method} ${url}`);
    if (expected && headers['proxy-authorization'] !== expected) return 407;
    return routes[authority] && !(method === 'CONNECT' && authority.endsWith(':80')) ? undefined : 403;
  }

  const server = createServer((request: any, response) => {
    const { hostname, port, pathname, search } = new URL(request.url);
    const authority = `${hostname}:${port || 80}`;
    const refusal = refusalOf(request, authority);
    if (refusal) return response.writeHead(refusal, { 'content-type': 'text/html' }).end('<h1>Denied</h1>');
    const { 'proxy-authorization': _login, ...headers } = request.headers;
    const options = { host: '127.0.0.1', port: routes[authority], path: pathname + search, method: request.method };
    const forwarded = send({ ...options, headers, agent: false }, (answer) => {
      response.writeHead(answer.statusCode!, answer.headers).flushHeaders();
      answer.pipe(response);
    });
    request.pipe(forwarded.on('error', () => response.destroy()));
  });
  server.on('connect', (request: any, socket) => {
    const refusal = refusalOf(request, request.url);
    if (refusal) return socket.on('error', () => {}).end(`HTTP/1.1 ${refusal} Denied\r\ncontent-length: 0\r\n\r\n`);
    socket.write('HTTP/1.1 200 Connection established\r\n\r\n');
    join(socket, routes[request.url]);
  });

  const host = `127.0.0.1:${await listen(server)}`;
  const user = login ? `${login.username}:${encodeURIComponent(login.password)}@` : '';
  return { host, url: `http://${user}${host}`, requests };
}
