import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync, statSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { codex } from 'longhaul';
import { expect, onTestFinished, test } from 'vitest';
import { scratch, startNode, startProgram } from '../support/harness.js';
import { ask, modelServer } from './helpers.js';

const jwt = (serial) =>
  `h.${Buffer.from(JSON.stringify({ serial, 'https://api.openai.com/auth': { chatgpt_account_id: 'acct' } })).toString('base64url')}.s`;

/** An OAuth server whose refresh tokens work once. */
async function oauth() {
  const grants = [];
  const server = createServer(async (request, response) => {
    const body = await text(request);
    const grant = body.startsWith('{') ? JSON.parse(body) : Object.fromEntries(new URLSearchParams(body));
    if (grant.refresh_token && grant.refresh_token !== `refresh-${grants.length}`)
      return response.writeHead(401).end('{}');
    const serial = grants.push(grant);
    response.end(JSON.stringify({ access_token: jwt(serial), refresh_token: `refresh-${serial}`, expires_in: 3600 }));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  const [authURL, authFile] = [`http://127.0.0.1:${server.address().port}`, join(scratch(), 'codex.json')];
  const save = (fields) =>
    writeFileSync(authFile, JSON.stringify({ accessToken: jwt(0), refreshToken: 'refresh-0', ...fields }));
  return {
    grants,
    authURL,
    authFile,
    save,
    env: { LONGHAUL_CODEX_AUTH_URL: authURL, LONGHAUL_CODEX_AUTH_FILE: authFile },
  };
}

test('login uses PKCE, ignores a callback with another state and keeps the tokens private', async () => {
  const { grants, env, authFile, authURL } = await oauth();
  const login = startNode(['dist/cli/main.js', 'login', 'codex', '--port', '0'], env);
  await login.printed('originator');
  const query = new URL(/http\S+/.exec(login.output.stdout)[0]).searchParams;
  const callback = (state) =>
    fetch(`${query.get('redirect_uri').replace('localhost', '127.0.0.1')}?code=the-code&state=${state}`);
  expect([
    (await callback('other')).status,
    (await callback(query.get('state'))).status,
    (await login.exited).code,
  ]).toEqual([400, 200, 0]);
  expect(grants).toMatchObject([{ code: 'the-code', redirect_uri: query.get('redirect_uri') }]);
  expect(createHash('sha256').update(grants[0].code_verifier).digest('base64url')).toBe(query.get('code_challenge'));
  expect(statSync(authFile).mode & 0o077).toBe(0);

  const server = await modelServer(['ok'], { apiKey: jwt(1) });
  expect((await ask(codex({ baseURL: server.url, authFile, authURL }))).text).toBe('ok');
  expect(server.requests[0].headers['chatgpt-account-id']).toBe('acct');
});

test('processes that find the token expired at the same time refresh it once', async () => {
  const { grants, env, save } = await oauth();
  save({ expiresAt: 0 });
  const server = await modelServer(() => 'ok', { apiKey: jwt(1) });
  const source = `import { codex } from 'longhaul';
    console.log('ready'); await new Promise((go) => process.stdin.once('data', go));
    const request = { model: 'm', messages: [{ role: 'user', content: 'Hi' }], tools: [], signal: new AbortController().signal };
    await Promise.all([1, 2].map(async () => { for await (const _ of codex({ baseURL: '${server.url}' }).stream(request)); }));`;
  const programs = [1, 2, 3].map(() => startProgram(source, env));
  for (const program of programs) await program.printed('ready');
  for (const { child } of programs) child.stdin.end('go');
  expect((await Promise.all(programs.map(({ exited }) => exited))).map(({ code }) => code)).toEqual([0, 0, 0]);
  expect([grants.length, server.requestCount]).toEqual([1, 6]);
});

test('a token that the API rejects is refreshed once, and a spent login says how to log in', async () => {
  const { authFile, authURL, save } = await oauth();
  const provider = codex({ baseURL: (await modelServer(['ok'], { apiKey: jwt(1) })).url, authFile, authURL });
  const needsLogin = { code: 'auth', message: expect.stringContaining('longhaul login codex') };
  await expect(ask(provider)).rejects.toMatchObject(needsLogin);
  save({ expiresAt: Date.now() + 1e6 });
  expect((await ask(provider)).text).toBe('ok');
  expect(JSON.parse(readFileSync(authFile, 'utf8')).refreshToken).toBe('refresh-1');
  save({ expiresAt: 0 });
  await expect(ask(provider)).rejects.toMatchObject(needsLogin);
});
