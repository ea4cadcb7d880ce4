import { Agent, anthropic, google, openai } from 'longhaul';
import { startModelServer } from 'longhaul/testing';
import { describe, expect, test } from 'vitest';
import { z } from 'zod';
import { ask, assistant, call, connect, modelServer, PROVIDERS, results, sentFor, tools, user } from './helpers.js';

/** The value at a dotted path of a request's body. */
const at = (body, path) => path.split('.').reduce((value, key) => value?.[key], body);

const CHAT = 'openaiCompatible';
const OFF = { reasoning: false };
const ON = { reasoning: true };
const SAMPLING = { temperature: 0.2, topP: 0.9 };
const REQUIRED = { tools, toolChoice: 'required' };
const LEVEL = 'generationConfig.thinkingConfig.thinkingLevel';
const none = undefined;

// Each row: the provider, the model, the options, what must be sent, and the words of each notice.
test.each([
  ['anthropic', 'claude-sonnet-5-5', OFF, { 'thinking.type': 'between_tools' }, ['reasoning: false']],
  ['anthropic', 'claude-opus-5-5', OFF, { thinking: none, 'output_config.effort': 'low' }, ['reasoning: false']],
  ['anthropic', 'claude-opus-9', OFF, { thinking: none, 'output_config.effort': 'low' }, ['reasoning: false']],
  ['anthropic', 'claude-sonnet-5-5', SAMPLING, { temperature: none, top_p: none }, ['temperature', 'topP']],
  ['anthropic', 'us.anthropic.claude-opus-4-7-v1:0', SAMPLING, { temperature: none }, ['temperature', 'topP']],
  ['anthropic', 'claude-sonnet-4-6', SAMPLING, { temperature: 0.2, top_p: none }, ['not both']],
  ['anthropic', 'claude-sonnet-4-6', { ...ON, temperature: 0 }, { temperature: none }, ['while it reasons']],
  ['anthropic', 'claude-haiku-4-5', { temperature: 1.5 }, { temperature: 1 }, ['at most 1']],
  ['anthropic', 'claude-haiku-4-5', { maxOutputTokens: 100_000 }, { max_tokens: 64_000 }, ['maxOutputTokens']],
  ['anthropic', 'claude-haiku-4-5', { ...ON, maxOutputTokens: 500 }, { thinking: none }, ['above 1024']],
  ['anthropic', 'claude-haiku-4-5@20251001', { ...ON, ...REQUIRED }, { 'tool_choice.type': 'auto' }, ['toolChoice']],
  ['anthropic', 'claude-opus-5-5', REQUIRED, { 'tool_choice.type': 'auto' }, ['toolChoice']],
  [CHAT, 'anthropic/claude-sonnet-5.5', { ...OFF, topP: 1 }, { reasoning_effort: 'low' }, ['reasoning', 'topP']],
  [CHAT, 'anthropic/claude-opus-5.5:nitro', REQUIRED, { tool_choice: 'auto' }, ['toolChoice']],
  [CHAT, 'google/gemini-3.7-flash', OFF, { reasoning_effort: 'low' }, ['reasoning: false']],
  [CHAT, 'mistral-large-latest', ON, { reasoning_effort: none }, ['does not reason']],
  [CHAT, 'mistral-small-latest', ON, { reasoning_effort: 'high' }, []],
  [CHAT, 'gpt-5.4', { ...ON, tools }, { reasoning_effort: 'none' }, ['beside tools']],
  [CHAT, 'openai/gpt-5.6-sol', { tools, temperature: 0 }, { reasoning_effort: 'none', temperature: 0 }, ['tools']],
  [CHAT, 'a-new-model', OFF, { reasoning_effort: none }, ['No setting is known']],
  ['openai', 'gpt-6-astra', OFF, { 'reasoning.effort': 'low' }, ['reasoning: false']],
  ['openai', 'gpt-6.1-sol', { temperature: 0 }, { temperature: none }, ['temperature']],
  ['openai', 'gpt-5-mini-2025-08-07', OFF, { 'reasoning.effort': 'minimal' }, ['reasoning: false']],
  ['openai', 'gpt-5-pro', ON, { 'reasoning.effort': 'high' }, []],
  ['openai', 'gpt-5.4', { ...ON, topP: 0.5 }, { top_p: none }, ['topP']],
  ['openai', 'ft:gpt-4.1:acme::x1', ON, { reasoning: none, include: none }, ['does not reason']],
  ['codex', 'gpt-5.5', { maxOutputTokens: 50 }, { max_output_tokens: none }, ['maxOutputTokens']],
  ['google', 'gemini-3.7-flash', OFF, { [LEVEL]: 'LOW' }, ['reasoning: false']],
  ['google', 'gemini-4-neon', OFF, { [LEVEL]: 'LOW' }, ['reasoning: false']],
  ['google', 'gemini-3.5-flash', OFF, { [LEVEL]: 'MINIMAL' }, ['reasoning: false']],
  ['google', 'gemini-2.0-flash', ON, { 'generationConfig.thinkingConfig': none }, ['does not reason']],
])('%s maps what %s cannot take to the nearest that it can: %j', async (name, model, options, expected, words) => {
  const { body, notices } = await sentFor(name, { model, ...options });
  for (const [path, value] of Object.entries(expected)) expect(at(body, path), path).toEqual(value);
  expect(notices).toEqual(words.map((word) => expect.stringContaining(word)));
  for (const notice of notices) expect(notice).toContain(model);
});

test.each([
  [
    'anthropic',
    'claude-haiku-5-5',
    { ...OFF, ...REQUIRED },
    { 'thinking.type': 'disabled', 'tool_choice.type': 'any' },
  ],
  ['anthropic', 'claude-sonnet-4-6', { ...ON, ...REQUIRED }, { 'tool_choice.type': 'any' }],
  ['openai', 'gpt-6-sol', { ...OFF, ...SAMPLING }, { 'reasoning.effort': 'none', temperature: 0.2, top_p: 0.9 }],
  ['openai', 'gpt-5.5', { temperature: 0, providerOptions: { reasoning: { effort: 'none' } } }, { temperature: 0 }],
  ['openai', 'openai/gpt-oss-120b', {}, { include: none }],
  ['openai', 'gpt-5.5', { ...ON, tools }, { 'reasoning.effort': 'medium', 'reasoning.summary': 'auto' }],
  [CHAT, 'gpt-5.5', ON, { reasoning_effort: 'medium' }],
  [CHAT, 'gpt-5.2', { ...ON, tools }, { reasoning_effort: 'medium' }],
  ['google', 'gemini-2.5-flash', OFF, { 'generationConfig.thinkingConfig.thinkingBudget': 0 }],
])('%s sends what %s takes as it is, with no notice: %j', async (name, model, options, expected) => {
  const { body, notices } = await sentFor(name, { model, ...options });
  for (const [path, value] of Object.entries(expected)) expect(at(body, path), path).toEqual(value);
  expect(notices).toEqual([]);
});

test('a model that cannot be forced to call one tool is offered only that tool', async () => {
  const offered = [...tools, { ...tools[0], name: 'pay' }];
  const toolChoice = { type: 'tool', name: 'look' };
  const { body, notices } = await sentFor('anthropic', { model: 'claude-sonnet-5-5', tools: offered, toolChoice });
  expect(body).toMatchObject({ tool_choice: { type: 'auto' }, tools: [{ name: 'look' }] });
  expect(notices).toEqual([expect.stringContaining('only "look"')]);
});

test('options with no nearest are refused by name, before any request', async () => {
  const server = await modelServer(['ok']);
  await expect(ask(connect(CHAT, server), { model: 'gpt-6-astra', tools })).rejects.toMatchObject({
    code: 'invalid_request',
    message: expect.stringMatching(/gpt-6-astra.*beside tools.*openai\(\)/),
  });
  expect(server.requestCount).toBe(0);
});

describe('an output schema', () => {
  const outputSchema = z.toJSONSchema(z.object({ n: z.number() }));

  test.each([
    [CHAT, 'qwen3', { tools }],
    [CHAT, 'gpt-5.2', { tools }],
    [CHAT, 'deepseek-chat', {}],
    ['openai', 'qwen3', { tools }],
    ['anthropic', 'qwen3', { tools }],
  ])('is left out by %s for %s at an unknown host: %j', async (name, model, fields) => {
    const { body, notices } = await sentFor(name, { model, outputSchema, ...fields });
    expect(JSON.stringify(body)).not.toContain('json_schema');
    expect(notices).toEqual([expect.stringContaining('output schema')]);
  });

  test('goes to an unknown host when there are no tools', async () => {
    const { body, notices } = await sentFor(CHAT, { outputSchema });
    expect(body.response_format).toMatchObject({
      type: 'json_schema',
      json_schema: { schema: outputSchema, strict: true },
    });
    expect(notices).toEqual([]);
  });

  test.each([
    ['openai', 'text.format'],
    [CHAT, 'response_format.json_schema'],
  ])('stays strict on %s without the rules that strict mode refuses', async (name, path) => {
    const shape = { link: z.url(), hosts: z.array(z.hostname()), blob: z.base64(), format: z.string().regex(/^a+$/) };
    const { body, notices } = await sentFor(name, { outputSchema: z.toJSONSchema(z.object(shape)) });
    const { strict, schema } = at(body, path);
    expect(strict).toBe(true);
    expect(schema.properties.link).toEqual({ type: 'string', description: 'format: "uri"' });
    expect(schema.properties.hosts.items).toEqual({
      type: 'string',
      format: 'hostname',
      description: expect.any(String),
    });
    expect(schema.properties.blob).not.toHaveProperty('contentEncoding');
    expect(schema.properties.format).toEqual({ type: 'string', pattern: '^a+$' });
    expect(notices).toEqual([expect.stringContaining('format and pattern')]);
  });

  test('with more optional properties than Claude compiles is left out', async () => {
    const shape = Object.fromEntries(Array.from({ length: 25 }, (_, n) => [`p${n}`, z.string().optional()]));
    const { body } = await sentFor('anthropic', {
      model: 'claude-opus-5',
      outputSchema: z.toJSONSchema(z.object(shape)),
    });
    expect(body).not.toHaveProperty('output_config');
  });

  test('reaches Gemini with enum in place of const', async () => {
    const { body } = await sentFor('google', { outputSchema: z.toJSONSchema(z.object({ kind: z.literal('a') })) });
    expect(body.generationConfig.responseJsonSchema.properties.kind).toEqual({ type: 'string', enum: ['a'] });
  });
});

describe.each([
  ['anthropic', 'tools.0.input_schema'],
  ['openai', 'tools.0.parameters'],
  [CHAT, 'tools.0.function.parameters'],
])("a tool's schema on %s", (name, path) => {
  const string = { type: 'string' };
  const object = (properties, required = Object.keys(properties)) => ({ type: 'object', properties, required });
  async function adapt(inputSchema) {
    const before = structuredClone(inputSchema);
    const { body, notices } = await sentFor(name, { tools: [{ name: 'find', description: '', inputSchema }] });
    expect(inputSchema).toEqual(before);
    return { schema: at(body, path), notices };
  }

  test.each(['anyOf', 'oneOf'])('with %s at its root becomes one object', async (keyword) => {
    const byId = object({ by: { const: 'id' }, id: string });
    const byName = object({ by: { const: 'name' }, name: string });
    const { schema, notices } = await adapt({ [keyword]: [byId, { $ref: '#/$defs/byName' }], $defs: { byName } });
    expect(schema).toEqual({
      ...object({ by: { anyOf: [{ const: 'id' }, { const: 'name' }] }, id: string, name: string }, ['by']),
      description: expect.stringContaining(keyword),
      $defs: { byName },
    });
    expect(notices).toEqual([expect.stringMatching(new RegExp(`"find".*${keyword}`))]);
  });

  test('with allOf at its root requires what any part does, even if a part refers to itself', async () => {
    const node = { ...object({ b: string }), allOf: [{ $ref: '#/$defs/node' }] };
    const { schema } = await adapt({ allOf: [object({ a: string }), { $ref: '#/$defs/node' }], $defs: { node } });
    expect(schema).toMatchObject(object({ a: string, b: string }));
    expect(schema).not.toHaveProperty('allOf');
  });

  test('in the forms of older drafts is rewritten', async () => {
    const properties = {
      list: { type: 'array' },
      pair: { type: 'array', items: [string, { type: 'number' }] },
      size: { type: 'number', minimum: 0, exclusiveMinimum: true },
    };
    expect((await adapt({ properties })).schema.properties).toMatchObject({
      list: { items: {} },
      pair: { items: { anyOf: [string, { type: 'number' }] } },
      size: { exclusiveMinimum: 0 },
    });
  });

  test('that is accepted is not changed', async () => {
    const accepted = object({ anyOf: { anyOf: [string, { type: 'null' }] }, required: { ...string, pattern: '^a' } });
    expect(await adapt(accepted)).toEqual({ schema: accepted, notices: [] });
  });
});

test('Claude behind a gateway gets cache marks that follow the conversation, and other models get none', async () => {
  const messages = [user('Hi'), assistant([call('a')]), results('a'), assistant([call('b')]), results('b')];
  const sentTo = async (model) => (await sentFor(CHAT, { model, system: 'Be brief.', tools, messages })).body.messages;
  const marks = (await sentTo('anthropic/claude-sonnet-5.5')).map(({ content }) => content?.at(-1).cache_control?.type);
  expect(marks).toEqual(['ephemeral', none, none, 'ephemeral', none, 'ephemeral']);
  expect(JSON.stringify(await sentTo('qwen/qwen3'))).not.toContain('cache_control');
});

test("a model that the price catalogue lacks has its family's window", () => {
  const windowOf = (provider, model) => new Agent({ provider, model }).context().limit;
  expect(windowOf(anthropic(), 'claude-sonnet-5-6')).toBe(1_000_000);
  expect(windowOf(openai(), 'gpt-6.3-astra')).toBe(1_050_000);
  expect(windowOf(google(), 'gemini-2.5-pro')).toBe(1_000_000);
  expect(windowOf(openai(), 'my-fine-tune')).toBe(128_000);
});

test('settings that are not known are refused, with the nearest', async () => {
  for (const [name, create] of Object.entries(PROVIDERS)) {
    expect(() => create({ baseUrl: 'http://localhost' })).toThrow(
      `${name}(): "baseUrl" is not an option (did you mean "baseURL"?)`,
    );
  }
  expect(() => google({ vertex: { projectId: 'p' } })).toThrow('did you mean "project"?');
  await expect(startModelServer([], { contextwindow: 5 })).rejects.toThrow('did you mean "contextWindow"?');
});
