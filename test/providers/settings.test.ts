import { afterEach, expect, test, vi } from 'vitest';
import { endpointOf } from '../../src/providers/endpoint.js';
import { ask, modelServer, PROVIDERS } from './helpers.js';

afterEach(() => vi.unstubAllEnvs());

const VARIABLES = [
  ['anthropic', 'ANTHROPIC'],
  ['openaiCompatible', 'OPENAI'],
];

test.each(VARIABLES)('%s takes its key and URL from the environment', async (name, prefix) => {
  const server = await modelServer(['a'], { apiKey: 'from-the-environment' });
  vi.stubEnv(`${prefix}_BASE_URL`, server.url);
  vi.stubEnv(`${prefix}_API_KEY`, 'from-the-environment\n');
  expect((await ask(PROVIDERS[name]())).text).toBe('a');
});

test.each(VARIABLES)('%s needs no key for a server of your own', async (name, prefix) => {
  const server = await modelServer(['a']);
  vi.stubEnv(`${prefix}_API_KEY`, '');
  await ask(PROVIDERS[name]({ baseURL: server.url }));
  expect(server.requests[0].headers).not.toHaveProperty('authorization');
});

test("OpenAI's credentials do not go to a base URL given in code", async () => {
  const server = await modelServer(['a']);
  for (const name of ['API_KEY', 'ADMIN_KEY', 'ORG_ID', 'PROJECT_ID']) vi.stubEnv(`OPENAI_${name}`, 'private-value');
  await ask(PROVIDERS.openaiCompatible({ baseURL: server.url }));
  expect(JSON.stringify(server.requests[0].headers)).not.toContain('private-value');
});

test("the vendor's own server needs a key, and gets the one from the environment", async () => {
  const { url } = await modelServer([]);
  const vendor = { url, keyVariable: 'ACME_KEY', urlVariable: 'ACME_URL', sharedApi: true };
  expect(endpointOf({}, vendor)).toThrow('No API key: set ACME_KEY, or pass apiKey.');
  vi.stubEnv('ACME_KEY', 'acme-key');
  expect(endpointOf({ baseURL: `${url}/v1` }, vendor)().apiKey).toBe('acme-key');
});

test.each(Object.keys(PROVIDERS))('%s refuses a malformed URL or key for good', async (name) => {
  const server = await modelServer([]);
  const noScheme = PROVIDERS[name]({ baseURL: server.url.replace('http://', ''), apiKey: 'key' });
  await expect(ask(noScheme)).rejects.toMatchObject({
    code: 'invalid_request',
    message: expect.stringContaining('baseURL'),
  });
  await expect(ask(PROVIDERS[name]({ baseURL: server.url, apiKey: 'a\nb' }))).rejects.toHaveProperty('code', 'auth');
  expect(server.requests).toEqual([]);
});
