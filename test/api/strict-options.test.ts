import { jsonSchema, tool as aiSdkTool } from 'ai';
import {
  Agent,
  createAgentConfig,
  createAgentTool,
  defineConfig,
  Instruct,
  promptCompactor,
  tool,
  workspaceTools,
} from 'longhaul';
import { connect } from 'longhaul/client';
import { createGateway } from 'longhaul/gateway';
import { scriptedProvider } from 'longhaul/testing';
import { afterAll, expect, test } from 'vitest';
import { z } from 'zod';
import { call, errorOf, resultsOf, runtime, scripted, scriptedConfig, simpleTool } from '../support/harness.js';

const client = connect(runtime);
afterAll(() => client.close());

const config = { ...scriptedConfig([]), runtime };
const agentWith = (options) => new Agent({ ...config, ...options });
const session = () => client.session('strict');
const definition = { version: 1, provider: { type: 'scripted' }, model: 'scripted' };
const resolver = () => ({ provider: config.provider });

/** Each gets an object with the misspelt key. */
const TAKERS = [
  ['requireApproval', 'needsApproval', (options) => simpleTool('pay', () => 'Paid.', options)],
  [
    'requireApproval',
    'needsApproval',
    (options) => agentWith({ tools: [{ ...simpleTool('a', () => ''), ...options }] }),
  ],
  ['maxAttempt', 'maxAttempts', (retry) => simpleTool('pay', () => 'Paid.', { retry })],
  ['instructions', 'system', agentWith],
  ['budgets', 'budget', agentWith],
  ['maxTokens', 'maxOutputTokens', (options) => agentWith().copy(options)],
  ['stalltimeout', 'stallTimeout', (retry) => agentWith({ retry })],
  ['token', 'tokens', (budget) => agentWith({ budget })],
  ['file', 'files', (allowRemote) => agentWith({ allowRemote })],
  ['modl', 'model', (choice) => agentWith({ fallback: [{ ...scriptedConfig([]), ...choice }] })],
  ['cacheInput', 'cachedInput', (price) => agentWith({ prices: { m: { input: 1, output: 1, ...price } } })],
  ['logs', 'log', (observability) => agentWith({ observability })],
  ['configs', 'config', (given) => agentWith({ providerTools: [{ type: 'provider', name: 'web_search', ...given }] })],
  ['trigger', 'triggers', (options) => agentWith({ compaction: { compact() {}, ...options } })],
  ['beforeturn', 'beforeTurn', (triggers) => agentWith().setCompaction({ compact() {}, triggers })],
  ['tresholdTokens', 'thresholdTokens', promptCompactor],
  ['timeOut', 'timeout', (options) => agentWith().send('Hello', options)],
  ['fileresolver', 'fileResolver', (options) => agentWith().send('Hello', options)],
  ['temprature', 'temperature', (options) => session().send('Hello', options)],
  ['metaData', 'metadata', (options) => session().submit({ message: 'Hello', ...options })],
  ['topp', 'topP', (options) => session().submit({ message: 'Hello', options })],
  ['ID', 'id', (options) => session().steer('Hello', options)],
  ['inputs', 'input', (options) => session().approve('a', { approved: true, ...options })],
  ['abortSignal', 'signal', (options) => agentWith().compact(options)],
  ['abortSignal', 'signal', (options) => session().result('a', options)],
  ['await', 'wait', (options) => session().snapshot(options)],
  [
    'folow',
    'follow',
    (options) =>
      session()
        .events({ from: -1, ...options })
        .next(),
  ],
  ['session', 'sessionId', (options) => session().fork(options)],
  ['param', 'params', (options) => client.session('strict', options)],
  ['timeZone', 'timezone', (options) => client.schedules.create(options)],
  ['shema', 'schema', (options) => new Instruct({ prompt: 'Hello', ...options })],
  ['titel', 'title', (options) => new Instruct({ prompt: 'Hello' }).addContext('text', options)],
  [
    'requireApproval',
    'needsApproval',
    (given) => createAgentTool({ name: 'a', description: '', agent: 'b', ...given }),
  ],
  ['budgets', 'budget', (given) => createAgentTool({ name: 'a', description: '', agent: { ...config, ...given } })],
  ['shel', 'shell', (options) => workspaceTools({ root: '.', ...options })],
  ['timeOut', 'timeout', (shell) => workspaceTools({ root: '.', shell })],
  ['taskqueue', 'taskQueue', (options) => defineConfig({ agents: {}, ...options })],
  ['instructions', 'system', (given) => defineConfig({ agents: { a: { ...definition, ...given } }, resolver })],
  ['topp', 'topP', (request) => createAgentConfig({ ...definition, request }, resolver)],
  ['authorise', 'authorize', (options) => createGateway({ client, token: 'token', ...options })],
  ['stream', 'streams', (limits) => createGateway({ client, token: 'token', limits })],
  ['records', 'record', (options) => scriptedProvider([], options)],
];

test.each(TAKERS)('the unknown option %s is refused, with %s as a suggestion (%#)', async (wrong, right, take) => {
  await expect(async () => take({ [wrong]: true })).rejects.toThrow(
    `"${wrong}" is not an option (did you mean "${right}"?)`,
  );
});

test("a snapshot's misspelt field, a definition's, and a state that does not exist are refused", async () => {
  const config = scriptedConfig([]);
  expect(() => new Agent(config, { sessionID: 'a', messages: [] })).toThrow('did you mean "sessionId"');
  const definition = { version: 1, provider: { type: 'a', confg: {} } };
  await expect(createAgentConfig(definition, () => config)).rejects.toThrow('did you mean "config"');
  await expect(connect(runtime).list({ state: 'stalled' })).rejects.toThrow('"state" must be one of');
});

test('an option that is near no other is refused with the list of options, and an undefined one is absent', () => {
  expect(() => agentWith().send('Hello', { model: 'other' })).toThrow(
    /"model" is not an option \(the options are id, /,
  );
  expect(() => agentWith().send('Hello', { schema: z.object({}) })).toThrow('new Instruct({ prompt, schema })');
  expect(agentWith({ instructions: undefined }).model).toBe('scripted');
});

test.each([z.object({ id: z.string() }), jsonSchema({ type: 'object' })])(
  "an AI SDK tool is refused, since the model would get its schema's internals (%#)",
  (inputSchema) => {
    const foreign = aiSdkTool({ description: 'Finds it.', inputSchema, execute: () => 'Found.' });
    expect(() => tool({ name: 'find', ...foreign })).toThrow('Pass a zod schema as "schema"');
  },
);

test('a value that cannot be stored, or an id that cannot exist, is refused by name', async () => {
  expect(() => agentWith().send('Hello', { metadata: { order: 1n } })).toThrow('"metadata" cannot be written as JSON');
  expect(() => client.session('strict', { params: { order: 1n } })).toThrow('"params" cannot be written as JSON');
  const signal = AbortSignal.timeout(500);
  await expect(session().result('a\0', { signal })).rejects.toThrow('The id of a send holds a control character.');
  await expect(session().cancel('a\0')).rejects.toThrow('The id of an operation holds a control character.');
});

test("an error whose message is not a string reaches the model as the tool's own error", async () => {
  const failing = simpleTool('pay', () => Promise.reject(Object.assign(new Error(), { message: { declined: true } })));
  const { agent } = scripted([call('pay'), 'Done.'], { tools: [failing] });
  await agent.send('Pay.').final;
  expect(errorOf(resultsOf(agent.messages)[0])).toEqual({ type: 'execution', message: '{"declined":true}' });
});
