import { expect, test } from 'vitest';
import { ask, connect, replay, results, user } from './helpers.js';

const chunk = (delta, finish_reason = null) => ({ choices: [{ index: 0, delta, finish_reason }] });
const piece = (index, id, name, args, rest = {}) =>
  chunk({ tool_calls: [{ index, id, function: { name, arguments: args }, ...rest }] });
const STOP = chunk({}, 'stop');
const none = undefined;

test.each([
  ['no index', [piece(none, 'a', 'f', '{"n":'), piece(none, none, none, '1}'), piece(none, 'b', 'g', '{"n":2}')]],
  ['index always zero', [piece(0, 'a', 'f', '{"n":1}'), piece(0, 'b', 'g', '{"n":2}')]],
  ['index from one', [piece(1, 'a', 'f', '{"n":1}'), piece(2, 'b', 'g', '{"n":2}')]],
  ['no id', [piece(0, none, 'f', '{"n":1}'), piece(0, none, 'g', '{"n":2}')]],
  ['one id for all', [piece(0, 'a', 'f', '{"n":1}'), piece(1, 'a', 'g', '{"n":2}')]],
  ['blanks, interleaved', [piece(0, 'a', 'f', '{"n":'), piece(1, 'b', 'g', '{"n":2}'), piece(0, '', '', '1}')]],
  ['a repeated name', [piece(0, 'a', 'f', '{"n":'), piece(0, 'a', 'f', '1}'), piece(1, 'b', 'g', '{"n":2}')]],
  ['a late name', [piece(0, 'a', '', '{"n":'), piece(0, none, 'f', '1}'), piece(1, 'b', 'g', { n: 2 })]],
])('two calls survive %s, and `stop` after them', async (_quirk, chunks) => {
  const { content, finish } = await ask(connect('openaiCompatible', await replay([...chunks, STOP])));
  expect(content).toMatchObject([
    { name: 'f', parameters: { n: 1 } },
    { name: 'g', parameters: { n: 2 } },
  ]);
  expect(content[0].id).not.toBe(content[1].id);
  expect(finish.reason).toBe('tool_use');
});

test('null events and chunks without choices are harmless, and reasoning counts as output', async () => {
  const usage = { prompt_tokens: 10, completion_tokens: 2, total_tokens: 17 };
  const server = await replay([null, chunk({ content: 'a' }), STOP, { usage }, { choices: null, usage: null }]);
  expect(await ask(connect('openaiCompatible', server))).toMatchObject({
    text: 'a',
    finish: { usage: { in: 10, out: 7 } },
  });
});

test('reasoning and signatures go back to the model that wrote them', async () => {
  const detail = (fields) => ({ reasoning_details: [{ type: 'reasoning.text', index: 0, ...fields }] });
  const extra_content = { google: { thought_signature: 'G' } };
  const server = await replay([
    chunk({ reasoning_content: 'a', ...detail({ text: 'a', signature: '' }) }),
    chunk({ reasoning_content: 'b', ...detail({ text: 'b' }) }),
    chunk(detail({ signature: 'S' })),
    piece(0, 'c', 'f', '{}', { extra_content }),
    STOP,
  ]);
  const provider = connect('openaiCompatible', server);
  await ask(provider, { messages: [user('Hi'), (await ask(provider)).message, results('c')] });
  expect(server.bodies[1].messages[1]).toMatchObject({
    reasoning_content: 'ab',
    ...detail({ text: 'ab', signature: 'S' }),
    tool_calls: [{ extra_content }],
  });
});

const ending = (stop_reason) => [
  { type: 'message_delta', delta: { stop_reason }, usage: {} },
  { type: 'message_stop' },
];

test('an unknown Anthropic block goes back unchanged', async () => {
  const server = await replay([
    { type: 'content_block_start', index: 0, content_block: { type: 'novel', body: 'a' } },
    { type: 'content_block_delta', index: 0, delta: { type: 'novel_delta', body: 'b' } },
    { type: 'content_block_stop', index: 0 },
    ...ending('pause_turn'),
  ]);
  const provider = connect('anthropic', server);
  await ask(provider, { messages: [user('Hi'), (await ask(provider)).message] });
  expect(server.bodies[1].messages.at(-1)).toEqual({ role: 'assistant', content: [{ type: 'novel', body: 'ab' }] });
});

test.each([
  ['anthropic', ending('schema_enforcement_failed'), 'malformed_reply'],
  ['anthropic', ending('end_turn').slice(0, 1), 'cut_stream'],
  ['openaiCompatible', [chunk({ content: 'a' }, 'error')], 'server_error'],
  ['openaiCompatible', [{ error: { code: 429, message: 'upstream' } }], 'rate_limit'],
])('%s fails on a bad ending: %#', async (name, events, code) => {
  await expect(ask(connect(name, await replay(events)))).rejects.toHaveProperty('code', code);
});
