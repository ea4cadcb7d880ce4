import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { LonghaulError, messageOf } from '../../core/errors.js';
import { oneLine } from '../../core/text.js';
import { authSettings, CLIENT_ID, redeemCode, type AuthSettings } from './credentials.js';

/** The one that OpenAI has registered for this client. */
const CALLBACK_PORT = 1455;
const CALLBACK_PATH = '/auth/callback';

/** Logs in with PKCE. `onURL` gets the address for the user to open. Resolves to the file that holds the tokens. */
export async function logInToCodex(
  options: AuthSettings & { port?: number; onURL(url: string): void },
): Promise<string> {
  const settings = authSettings(options);
  const [verifier, state] = [randomBytes(48).toString('base64url'), randomBytes(24).toString('base64url')];
  const server = createServer();
  await once(server.listen(options.port ?? CALLBACK_PORT, '127.0.0.1'), 'listening').catch((error: unknown) => {
    throw new LonghaulError(
      'LOGIN_FAILED',
      `Cannot wait for the browser (${messageOf(error)}). End any other login first.`,
    );
  });
  const redirect = `http://localhost:${(server.address() as AddressInfo).port}${CALLBACK_PATH}`;

  const redeem = async (query: URLSearchParams) => {
    const code = query.get('code');
    if (code) return redeemCode(settings, { code, redirect_uri: redirect, code_verifier: verifier });
    throw new LonghaulError(
      'LOGIN_FAILED',
      `The login was refused: ${oneLine(query.get('error_description') ?? query.get('error') ?? 'no code')}`,
    );
  };
  const finished = new Promise((resolve) => {
    server.on('request', (request, response) => {
      const [path, query] = request.url!.split('?');
      const parameters = new URLSearchParams(query);
      response.setHeader('content-type', 'text/plain; charset=utf-8');
      if (path !== CALLBACK_PATH || parameters.get('state') !== state)
        return void response.writeHead(400).end('This is not the login that Longhaul started.');
      const redeemed = redeem(parameters);
      const answer = (text: string) => response.on('close', () => resolve(redeemed)).end(text);
      redeemed.then(
        () => answer('You are logged in. You can close this tab.'),
        (error: unknown) => answer(messageOf(error)),
      );
    });
  });

  const url = new URL('/oauth/authorize', settings.authURL);
  url.search = new URLSearchParams({
    response_type: 'code',
    client_id: CLIENT_ID,
    redirect_uri: redirect,
    scope: 'openid profile email offline_access',
    code_challenge: createHash('sha256').update(verifier).digest('base64url'),
    code_challenge_method: 'S256',
    state,
    id_token_add_organizations: 'true',
    codex_cli_simplified_flow: 'true',
    originator: 'longhaul',
  }).toString();
  options.onURL(url.href);
  await finished.finally(() => server.close().closeAllConnections());
  return settings.authFile;
}
