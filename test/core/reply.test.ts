import { expect, test } from 'vitest';
import { ReplyBuilder } from '../../src/core/reply.js';
import { Transcript } from '../../src/events.js';

function build(events, prefix = 'r') {
  const transcript = new Transcript();
  const builder = new ReplyBuilder(prefix, (event) => transcript.apply({ ...event, turnId: 't' }));
  for (const event of events) builder.add(event);
  return { ...builder.finish(), shown: transcript.getTurn('t')?.parts ?? [] };
}
const text = (delta, index?) => ({ type: 'text', delta, index });
const call = (id, index?) => ({ type: 'tool-call', id, name: 'find', index });
const args = (delta, index?) => ({ type: 'tool-arguments', delta, index });

test('events without an index continue the last part of their kind, and readers see the same parts', () => {
  const { content, shown } = build([
    { type: 'thinking', delta: 'Hm' },
    { type: 'thinking', delta: 'Plan', summary: true },
    text('He'),
    text('llo'),
    { type: 'citation', citation: { title: 'Ledger' } },
    { type: 'thinking', delta: '', redacted: true },
  ]);
  expect(content).toEqual([
    { type: 'thinking', text: 'Hm', summary: 'Plan' },
    { type: 'text', text: 'Hello', citations: [{ title: 'Ledger' }] },
    { type: 'thinking', redacted: true },
  ]);
  expect(shown).toMatchObject(content);
});

test('interleaved calls are put together by index', () => {
  const reply = build([call('a', 5), call('b', 2), args('{"n":', 5), args('{"n":2}', 2), args('1}', 5)]);
  expect(reply.content.map(({ id, parameters }) => [id, parameters.n].join())).toEqual(['a,1', 'b,2']);
  expect(reply.callPartIds).toEqual(reply.shown.map((part) => part.id));
});

test('an empty text delta does not part a call from its arguments', () => {
  expect(build([call('a'), text(''), args('{"n":1}')]).content).toMatchObject([{ parameters: { n: 1 } }]);
});

test.each([
  ['', undefined],
  ['null', undefined],
  ['{"n":', '{"n":'],
  ['[1]', '[1]'],
])('the arguments %j give no parameters, and %j as unparsed', (written, unparsedArguments) => {
  expect(build([call('a'), args(written)]).content).toEqual([
    { type: 'tool-call', id: 'a', name: 'find', parameters: {}, unparsedArguments },
  ]);
});

test('missing and repeated call ids are replaced by short plain ones, whatever the send is called', () => {
  const ids = build([call('a'), call('a'), call(undefined)], 'order: #7/é'.repeat(15)).content.map((part) => part.id);
  expect([ids[0], new Set(ids).size]).toEqual(['a', 3]);
  for (const id of ids) expect(id).toMatch(/^[\w-]{1,40}$/);
});

test('empty blocks are never shown, and are kept only for their continuity', () => {
  const signature = (index) => ({ type: 'continuity', data: 'signed', index });
  const { content, shown } = build([
    text('', 0),
    { type: 'thinking', delta: '', index: 1 },
    signature(1),
    signature(2),
  ]);
  expect(shown).toEqual([]);
  expect(content).toEqual([
    { type: 'thinking', continuity: 'signed' },
    { type: 'opaque', continuity: 'signed' },
  ]);
});

test("a provider's own tool gathers its input and output, and is not a call to run", () => {
  const search = { type: 'provider-tool', id: 's', name: 'web_search' };
  const reply = build([{ input: { q: 'x' } }, { output: [1] }].map((fields) => ({ ...search, ...fields, index: 0 })));
  expect(reply).toMatchObject({
    content: [{ ...search, input: { q: 'x' }, output: [1] }],
    callPartIds: [],
    shown: [{ kind: 'provider-tool', status: 'complete', detail: { result: { content: '[1]' } } }],
  });
});
