import { expect, test } from 'vitest';
import { ask, connect, modelServer, replay, tools, user } from './helpers.js';

const done = (output_index, item) => ({ type: 'response.output_item.done', output_index, item });
const completed = (output = []) => ({ type: 'response.completed', response: { output } });
const message = (text, fields = {}) => ({
  type: 'message',
  role: 'assistant',
  content: [{ type: 'output_text', text, annotations: [] }],
  ...fields,
});
const outputSchema = {
  type: 'object',
  properties: { n: { type: 'number' } },
  required: ['n'],
  additionalProperties: false,
};
const options = {
  tools,
  outputSchema,
  system: 'Be brief.',
  reasoning: true,
  maxOutputTokens: 99,
  temperature: 0.5,
  topP: 0.9,
  toolChoice: { type: 'tool', name: 'look' },
  parallelToolCalls: false,
  providerTools: [{ type: 'provider', name: 'code_execution' }],
  providerOptions: { text: { verbosity: 'low' } },
  sessionId: 's',
};

test('openai sends every option, and stores nothing', async () => {
  const server = await modelServer(['ok']);
  await ask(connect('openai', server), { ...options, model: 'gpt-5.4', reasoning: false });
  expect(server.requests[0].body).toMatchObject({
    instructions: 'Be brief.',
    reasoning: { effort: 'none' },
    include: ['reasoning.encrypted_content'],
    max_output_tokens: 99,
    temperature: 0.5,
    top_p: 0.9,
    tools: [{ name: 'look', strict: false }, { type: 'code_interpreter' }],
    tool_choice: { type: 'function', name: 'look' },
    parallel_tool_calls: false,
    text: { verbosity: 'low', format: { type: 'json_schema', schema: outputSchema, strict: true } },
    store: false,
    prompt_cache_key: expect.any(String),
  });
});

test('codex always sends instructions, and nothing that its backend rejects', async () => {
  const server = await modelServer(['ok']);
  await ask(connect('codex', server), { ...options, system: undefined });
  const { body, headers } = server.requests[0];
  expect([!!body.instructions, body.max_output_tokens, body.temperature, headers.originator]).toEqual([
    true,
    undefined,
    undefined,
    'longhaul',
  ]);
});

test('stop sequences work although the API has none, also across chunks', async () => {
  const server = await modelServer([
    { text: ['one EN', 'D two'], toolCalls: [{ name: 'look' }] },
    { text: ['almost EN'] },
  ]);
  const stopped = await ask(connect('openai', server), { stop: ['END'] });
  expect([stopped.content.length, stopped.text, stopped.finish.reason]).toEqual([1, 'one ', 'end_turn']);
  expect((await ask(connect('openai', server), { stop: 'END' })).text).toBe('almost EN');
});

test('phase, encrypted reasoning, hosted calls and unknown items go back unchanged, from the finished items', async () => {
  const items = [
    { type: 'reasoning', id: 'rs', summary: [], encrypted_content: 'whole' },
    { type: 'web_search_call', id: 'ws', status: 'completed', action: { query: 'q' } },
    { type: 'compaction', encrypted_content: 'C' },
    message('Hi', { id: 'msg', phase: 'commentary' }),
  ];
  const added = {
    type: 'response.output_item.added',
    output_index: 0,
    item: { ...items[0], id: 'rotated', encrypted_content: 'wh' },
  };
  const server = await replay([added, ...items.map((item, index) => done(index, item)), completed()]);
  const provider = connect('openai', server);
  await ask(provider, { messages: [user('a'), (await ask(provider)).message, user('b')] });
  expect(server.bodies[1].input.slice(1, -1)).toEqual(items);
});

test('a server that sends its items only at the end is read too', async () => {
  const server = await replay([
    completed([message('Hi'), { type: 'function_call', call_id: 'c', name: 'look', arguments: '{"a":1}' }]),
  ]);
  expect((await ask(connect('openai', server))).content).toMatchObject([
    { text: 'Hi' },
    { id: 'c', parameters: { a: 1 } },
  ]);
});

test.each([
  ['server_error', 'server_error'],
  ['rate_limit_exceeded', 'rate_limit'],
  ['context_length_exceeded', 'context_overflow'],
  ['invalid_prompt', 'invalid_request'],
])('a response that failed with %s is %s', async (code, classified) => {
  const server = await replay([{ type: 'response.failed', response: { error: { code, message: 'no' } } }]);
  await expect(ask(connect('openai', server))).rejects.toHaveProperty('code', classified);
});

const thought = { type: 'reasoning', id: 'rs_1', summary: [], encrypted_content: 'sealed' };
const look = (call_id, args) => ({ type: 'function_call', call_id, name: 'look', arguments: args });

test('items stay apart when a server numbers none of them', async () => {
  const added = (item) => ({ type: 'response.output_item.added', item });
  const server = await replay([
    added(thought),
    added(message('', { id: 'msg_1' })),
    { type: 'response.output_text.delta', item_id: 'msg_1', delta: 'Looking.' },
    added(look('fc_1', '')),
    added(look('fc_2', '')),
    { type: 'response.function_call_arguments.delta', item_id: 'fc_1', delta: '{"n":1}' },
    ...[thought, message('Looking.', { id: 'msg_1' }), look('fc_1', '{"n":1}'), look('fc_2', '{"n":2}')].map((item) =>
      done(undefined, item),
    ),
    completed(),
  ]);
  expect((await ask(connect('openai', server))).content).toMatchObject([
    { type: 'thinking', continuity: thought },
    { text: 'Looking.' },
    { id: 'fc_1', parameters: { n: 1 } },
    { id: 'fc_2', parameters: { n: 2 } },
  ]);
});

test('the status of a response counts, whatever its last event is called', async () => {
  const ending = async (response) =>
    ask(connect('openai', await replay([done(0, message('Half')), { type: 'response.completed', response }])));
  expect((await ending({ status: 'incomplete' })).finish.reason).toBe('max_tokens');
  await expect(ending({ status: 'failed', error: { code: 'server_error', message: 'no' } })).rejects.toMatchObject({
    code: 'server_error',
  });
});

test('reasoning does not go back without the item that followed it', async () => {
  const server = await replay([done(0, thought), done(1, message('one END two', { id: 'msg_1' })), completed()]);
  const sentAfter = async (options) => {
    const { message: reply } = await ask(connect('openai', server), options);
    await ask(connect('openai', server), { messages: [user('Hi'), reply, user('More')] });
    return server.bodies.at(-1).input.flatMap(({ id }) => id ?? []);
  };
  expect(await sentAfter({})).toEqual(['rs_1', 'msg_1']);
  expect(await sentAfter({ stop: 'END' })).toEqual([]);
});
