import { expect, test } from 'vitest';
import { modelServer, text, user } from '../providers/helpers.js';

const said = (content, fields = {}) => ({ role: 'assistant', content, ...fields });
const hi = user('Hi');

async function expectRejection(path, fields, reason) {
  const server = await modelServer(['unused']);
  const body = JSON.stringify({ model: 'm', max_tokens: 9, stream: true, messages: [hi], ...fields });
  const response = await fetch(server.url + path, { method: 'POST', body });
  const answer = await response.json();
  expect(response.status).toBe(400);
  expect(answer.error).toMatchObject({ type: 'invalid_request_error', message: expect.stringMatching(reason) });
  expect(server.rejections).toEqual([answer.error.message]);
  expect(server.requests[0].rawBody).toBe(body);
}

const use = { type: 'tool_use', id: 'c', name: 'look', input: {} };
const result = { type: 'tool_result', tool_use_id: 'c', content: 'ok' };
const thought = (signature) => said([{ type: 'thinking', thinking: 'hm', signature }, text('a')]);

test.each([
  ['an unanswered call', [hi, said([use]), hi], /without `tool_result`/],
  ['a call at the end', [hi, said([use])], /without `tool_result`/],
  ['a result without a call', [user([result])], /unexpected `tool_use_id`/],
  ['a result after text', [hi, said([use]), user([text('a'), result])], /immediately after/],
  ['a repeated id', [hi, said([use]), user([result]), said([use]), user([result])], /unique/],
  ['a foreign id', [hi, said([{ ...use, id: 'a.b' }])], /id: .*pattern/],
  ['empty text', [user([text('')])], /non-empty/],
  ['blank text', [hi, said([text(' \n')]), hi], /non-whitespace/],
  ['empty content', [hi, said([]), hi], /non-empty content/],
  ['an empty error', [hi, said([use]), user([{ ...result, content: [], is_error: true }])], /is_error/],
  ['a lone surrogate', [user('\ud83d')], /surrogate/],
  ['unsigned thinking', [hi, thought(undefined), hi], /signature: Field required/],
  ['a wrong signature', [hi, thought('forged'), hi], /Invalid `signature`/],
  ['trailing white space', [hi, said('a ')], /trailing whitespace/],
])('Messages rejects %s', (_fault, messages, reason) => expectRejection('/v1/messages', { messages }, reason));

const call = { id: 'c', type: 'function', function: { name: 'look', arguments: '{}' } };
const calls = (...tool_calls) => said(null, { tool_calls });
const answer = { role: 'tool', tool_call_id: 'c', content: 'ok' };

test.each([
  ['an unanswered call', [hi, calls(call)], /must be followed by tool messages/],
  ['a result without a call', [hi, answer], /must be a response/],
  ['a result after text', [hi, calls(call), hi, answer], /must be followed by tool messages/],
  ['a repeated id', [hi, calls(call, call), answer, answer], /duplicate/],
  ['a long id', [hi, calls({ ...call, id: 'x'.repeat(41) })], /id: Too big/],
  ['broken arguments', [hi, calls({ ...call, function: { name: 'look', arguments: '{' } }), answer], /JSON object/],
  ['blank text', [user(' ')], /non-whitespace/],
  ['empty content', [user([])], /non-empty/],
  ['an empty reply', [hi, said(null), hi], /either content or tool_calls/],
  ['a lone surrogate', [user('\udc00')], /surrogate/],
])('Chat Completions rejects %s', (_fault, messages, reason) =>
  expectRejection('/chat/completions', { messages }, reason),
);

test.each([
  ['/v1/messages', { name: 'a.b', input_schema: { type: 'object' } }],
  ['/v1/chat/completions', { type: 'function', function: { name: 'a.b' } }],
])('%s rejects a bad tool name', (path, tool) => expectRejection(path, { tools: [tool] }, /name: .*pattern/));

test('close ends a stalled stream, and record: false keeps nothing', async () => {
  const server = await modelServer([{ text: 'a', stall: true }], { record: false });
  const body = JSON.stringify({ model: 'm', stream: true, messages: [hi] });
  const response = await fetch(`${server.url}/chat/completions`, { method: 'POST', body });
  await server.close();
  await expect(response.text()).rejects.toThrow('terminated');
  expect(server).toMatchObject({ requests: [], requestCount: 1 });
});
