import { once } from 'node:events';
import { createServer } from 'node:http';
import { OAuth2Client } from 'google-auth-library';
import { google } from 'longhaul';
import { expect, onTestFinished, test } from 'vitest';
import { ask, connect, frame, modelServer, rawServer, replay, results, SSE, tools, user } from './helpers.js';

const chunk = (parts, finishReason?) => ({ candidates: [{ content: { role: 'model', parts }, finishReason }] });

test('google sends every option', async () => {
  const server = await modelServer(() => 'ok');
  const outputSchema = { type: 'object' };
  const options = {
    tools,
    outputSchema,
    reasoning: true,
    maxOutputTokens: 9,
    temperature: 0,
    topP: 1,
    stop: 'X',
    toolChoice: { type: 'tool', name: 'look' },
    providerTools: [{ type: 'provider', name: 'web_search' }],
    providerOptions: { generationConfig: { seed: 1 } },
  };
  for (const model of ['gemini-3.5-flash', 'gemini-2.5-flash'])
    await ask(connect('google', server), { ...options, model });
  expect(server.requests[0].body).toMatchObject({
    tools: [{ functionDeclarations: [{ name: 'look' }] }, { googleSearch: {} }],
    toolConfig: { functionCallingConfig: { mode: 'ANY', allowedFunctionNames: ['look'] } },
    generationConfig: {
      maxOutputTokens: 9,
      temperature: 0,
      topP: 1,
      stopSequences: ['X'],
      seed: 1,
      responseJsonSchema: outputSchema,
      thinkingConfig: { thinkingLevel: 'HIGH' },
    },
  });
  const older = server.requests[1].body.generationConfig;
  expect([older.thinkingConfig.thinkingBudget, older.responseJsonSchema]).toEqual([-1, undefined]);
});

test('signatures, call ids and unknown parts go back where they were', async () => {
  const parts = [
    { text: 'Hi', thoughtSignature: 'A' },
    { futurePart: { x: 1 } },
    { functionCall: { id: 'own', name: 'look', args: {} }, thoughtSignature: 'B' },
    { functionCall: { name: 'look', args: { n: 1 } } },
    { text: '', thoughtSignature: 'C' },
  ];
  const server = await replay([...parts.map((part) => chunk([part])), chunk([], 'STOP')]);
  const provider = connect('google', server);
  const { message, content } = await ask(provider);
  await ask(provider, { messages: [user('a'), message, results(content[2].id, content[3].id)] });
  const [, reply, answers] = server.bodies[1].contents;
  expect(reply.parts).toEqual(parts);
  expect(answers.parts.map(({ functionResponse }) => functionResponse.id)).toEqual(['own', undefined]);
});

test('arguments streamed by path are put together, whatever their keys', async () => {
  const piece = (jsonPath, value) =>
    chunk([{ functionCall: { partialArgs: [{ jsonPath, ...value }], willContinue: true } }]);
  const server = await replay([
    chunk([{ functionCall: { name: 'look', willContinue: true } }]),
    piece('$.list[0].name', { stringValue: 'a' }),
    piece('$.list[0].name', { stringValue: 'b' }),
    piece("$['a.b']", { numberValue: 0 }),
    piece('$.__proto__.x', { boolValue: true }),
    chunk([{ functionCall: {} }], 'STOP'),
  ]);
  expect(JSON.stringify((await ask(connect('google', server))).content[0].parameters)).toBe(
    '{"list":[{"name":"ab"}],"a.b":0,"__proto__":{"x":true}}',
  );
  expect({}.x).toBeUndefined();
});

test.each([
  [[chunk([], 'MALFORMED_FUNCTION_CALL')], 'malformed_reply'],
  [[chunk([{ executableCode: { code: '1' } }], 'STOP')], 'cut_stream'],
  [[chunk([{ text: 'a' }], 'STOP'), chunk([{ text: 'more' }])], 'cut_stream'],
])('an ending that is no answer fails (%#)', async (events, code) => {
  await expect(ask(connect('google', await replay(events)))).rejects.toHaveProperty('code', code);
});

test('an error outside any frame fails the reply, however it is cut', async () => {
  const pieces = [frame(chunk([{ text: 'a' }], 'STOP')), '{"error":', '{"code":429,"message":"slow"}}\n\n'];
  const server = await rawServer(async (response) => {
    response.writeHead(200, SSE);
    for (const piece of pieces) await new Promise((written) => response.write(piece, written));
    response.end();
  });
  await expect(ask(connect('google', server))).rejects.toHaveProperty('code', 'rate_limit');
});

test("the delay in an error's body is passed on", async () => {
  const body = JSON.stringify({ error: { code: 429, message: 'slow', details: [{ retryDelay: '7.5s' }] } });
  const server = await rawServer((response) =>
    response.writeHead(429, { 'content-type': 'application/json' }).end(body),
  );
  await expect(ask(connect('google', server))).rejects.toMatchObject({ code: 'rate_limit', retryAfterMs: 7500 });
});

test('Vertex gets one access token for many requests, and a refused login is final', async () => {
  let issued = 0;
  const tokens = createServer((request, response) => {
    const refused = request.url === '/refuse';
    const answer = refused
      ? { error: 'invalid_grant' }
      : { access_token: `vertex-token-${++issued}`, expires_in: 3600 };
    response.writeHead(refused ? 400 : 200, { 'content-type': 'application/json' }).end(JSON.stringify(answer));
  });
  await once(tokens.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void tokens.close());
  const server = await modelServer(['a', { error: { status: 403, message: 'vertex-token-1 may not' } }], {
    apiKey: 'vertex-token-1',
  });
  const vertex = (path) => {
    const authClient = new OAuth2Client({
      clientId: 'id',
      endpoints: { oauth2TokenUrl: `http://127.0.0.1:${tokens.address().port}${path}` },
    });
    authClient.setCredentials({ refresh_token: 'refresh' });
    return google({
      baseURL: server.url,
      vertex: { project: 'p', location: 'europe-west4', auth: { authClient, projectId: 'p' } },
    });
  };
  const provider = vertex('/token');
  expect((await ask(provider)).text).toBe('a');
  await expect(ask(provider)).rejects.toThrow('[redacted] may not');
  expect([issued, server.requests[0].path]).toEqual([
    1,
    '/v1beta1/projects/p/locations/europe-west4/publishers/google/models/test-model:streamGenerateContent',
  ]);
  await expect(ask(vertex('/refuse'))).rejects.toHaveProperty('code', 'auth');
});

test('built-in tools beside functions carry the flag that only the Developer API needs and takes', async () => {
  const server = await replay([chunk([{ text: 'ok' }], 'STOP')]);
  const providerTools = [{ type: 'provider', name: 'web_search' }];
  await ask(connect('google', server), { tools, providerTools });
  await ask(connect('google', server), { providerTools });
  await ask(google({ vertex: true, apiKey: 'test-key-1234', baseURL: server.url }), { tools, providerTools });
  expect(server.bodies.map(({ toolConfig }) => toolConfig)).toEqual([
    { includeServerSideToolInvocations: true },
    undefined,
    undefined,
  ]);
});

test('signed white space stays in the answer, and a part that holds nothing does not go back', async () => {
  const server = await replay([
    chunk([{ text: 'a' }, { text: '\n', thoughtSignature: 'A' }, { text: 'b' }, {}], 'STOP'),
  ]);
  const { text, message } = await ask(connect('google', server));
  await ask(connect('google', server), { messages: [user('Hi'), message, user('More')] });
  expect(text).toBe('a\nb');
  expect(server.bodies[1].contents[1].parts).toEqual([
    { text: 'a\n' },
    { text: '', thoughtSignature: 'A' },
    { text: 'b' },
  ]);
});
