import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect, createSecureServer } from 'node:http2';
import { expect, onTestFinished, test } from 'vitest';
import { certificate } from '../support/certificates.js';
import { forwardProxy, portOf } from '../support/forward-proxy.js';
import { runtime, startProgram } from '../support/harness.js';

const ca = certificate('ca');
const [server, client] = ['cluster.test', 'client'].map((name) => certificate(name, { issuer: ca }));

/** Stands where Temporal Cloud would: it ends TLS, notes who calls, and passes the call to the test server. */
async function startProxy(requestCert) {
  const calls = [];
  const upstream = connect(`http://${runtime.address}`);
  const [cert, key] = [readFileSync(server.cert), readFileSync(server.key)];
  const proxy = createSecureServer({ cert, key, ca: readFileSync(ca.cert), requestCert });
  proxy.on('stream', (stream, headers) => {
    const caller = headers.authorization ?? stream.session.socket.getPeerCertificate().subject?.CN;
    calls.push({ method: headers[':path'].split('/').at(-1), caller });
    const forwarded = upstream.request({ ...headers, ':scheme': 'http' });
    let trailers = {};
    forwarded.on('trailers', (received) => (trailers = received));
    forwarded.on('response', (response) => {
      if (stream.destroyed) return;
      const endStream = 'grpc-status' in response;
      stream.respond(response, { endStream, waitForTrailers: !endStream });
      if (!endStream) forwarded.pipe(stream.on('wantTrailers', () => stream.sendTrailers(trailers)));
    });
    for (const side of [stream, forwarded]) side.on('error', () => {});
    stream.on('close', () => forwarded.close()).pipe(forwarded);
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    upstream.destroy();
    proxy.close();
  });
  return { calls, address: `127.0.0.1:${proxy.address().port}` };
}

const ask = ({ address }, env) =>
  startProgram(
    `import { Agent } from 'longhaul';
     import { scriptedProvider } from 'longhaul/testing';
     const agent = new Agent({ provider: scriptedProvider(['Hello']), model: 'scripted' });
     console.log((await agent.send('Hi').final).response);`,
    {
      TEMPORAL_ADDRESS: address,
      TEMPORAL_TLS_SERVER_NAME: 'cluster.test',
      TEMPORAL_TLS_SERVER_CA_CERT_PATH: ca.cert,
      ...env,
    },
  ).exited;

const clientCertificate = { TEMPORAL_TLS_CLIENT_CERT_PATH: client.cert, TEMPORAL_TLS_CLIENT_KEY_PATH: client.key };

test.each([
  ['an API key', { TEMPORAL_API_KEY: 'key-for-the-test' }, 'Bearer key-for-the-test'],
  ['a client certificate', clientCertificate, 'client'],
])('the client and the worker present %s on every call', async (_name, env, expected) => {
  const proxy = await startProxy(env === clientCertificate);
  expect(await ask(proxy, env)).toMatchObject({ code: 0, stdout: 'Hello\n' });
  expect(proxy.calls.map(({ method }) => method)).toEqual(
    expect.arrayContaining(['DescribeNamespace', 'PollWorkflowTaskQueue']),
  );
  expect(new Set(proxy.calls.map(({ caller }) => caller))).toEqual(new Set([expected]));
});

test('the API key is not sent to a server with the wrong certificate', { tags: ['slow'] }, async () => {
  const proxy = await startProxy(false);
  const { stderr } = await ask(proxy, { TEMPORAL_API_KEY: 'key-for-the-test', TEMPORAL_TLS_SERVER_NAME: 'other.test' });
  expect(stderr).toContain('TEMPORAL_UNREACHABLE');
  expect(proxy.calls).toEqual([]);
});

const login = { username: 'ada', password: 'open:sesame@1' };
const NO_TLS = { TEMPORAL_TLS_SERVER_NAME: '', TEMPORAL_TLS_SERVER_CA_CERT_PATH: '' };

test("the client and the worker both reach a cluster through the company's proxy", { tags: ['slow'] }, async () => {
  const cluster = await startProxy(false);
  const company = await forwardProxy({ 'cluster.test:7233': portOf(cluster.address) }, login);
  const env = { HTTPS_PROXY: company.url, TEMPORAL_TLS_SERVER_NAME: '' };
  expect(await ask({ address: 'cluster.test' }, env)).toMatchObject({ code: 0, stdout: 'Hello\n', stderr: '' });
  expect(cluster.calls.map(({ method }) => method)).toEqual(
    expect.arrayContaining(['DescribeNamespace', 'PollWorkflowTaskQueue']),
  );
});

test('so they do without TLS, and both skip the proxy for a cluster on this machine', { tags: ['slow'] }, async () => {
  const company = await forwardProxy({ 'cluster.test:7233': portOf(runtime.address) });
  const env = { ...NO_TLS, http_proxy: company.url };
  expect(await ask({ address: `localhost:${portOf(runtime.address)}` }, env)).toMatchObject({ stdout: 'Hello\n' });
  expect(company.requests).toEqual([]);
  expect(await ask({ address: 'cluster.test:7233' }, env)).toMatchObject({ stdout: 'Hello\n' });
});

test('a proxy that refuses the cluster is named, without its password', async () => {
  const company = await forwardProxy({}, login);
  const { stderr } = await ask(
    { address: 'cluster.test:7233' },
    { https_proxy: `http://ada:mistyped@${company.host}` },
  );
  expect(stderr).toContain(`The proxy ${company.host} (https_proxy) refused the request to cluster.test:7233 (407)`);
  expect(stderr).not.toContain('mistyped');
});
