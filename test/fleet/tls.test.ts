import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect, createSecureServer } from 'node:http2';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { runtime, scratch, startProgram } from '../support/harness.js';

const folder = scratch();

function certificate(name) {
  const [cert, key] = [join(folder, `${name}.crt`), join(folder, `${name}.key`)];
  const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1'.split(' ');
  const issued = ['-CA', join(folder, 'ca.crt'), '-CAkey', join(folder, 'ca.key')];
  const leaf = [...issued, '-addext', `subjectAltName=DNS:${name}`, '-addext', 'basicConstraints=CA:FALSE'];
  const args = [...request, '-subj', `/CN=${name}`, '-out', cert, '-keyout', key, ...(name === 'ca' ? [] : leaf)];
  execFileSync('openssl', args, { stdio: 'pipe' });
  return { cert, key };
}

const [ca, server, client] = ['ca', 'cluster.test', 'client'].map(certificate);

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

test('the API key is not sent to a server with the wrong certificate', async () => {
  const proxy = await startProxy(false);
  const { stderr } = await ask(proxy, { TEMPORAL_API_KEY: 'key-for-the-test', TEMPORAL_TLS_SERVER_NAME: 'other.test' });
  expect(stderr).toContain('TEMPORAL_UNREACHABLE');
  expect(proxy.calls).toEqual([]);
});
