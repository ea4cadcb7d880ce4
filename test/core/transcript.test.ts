import { expect, test } from 'vitest';
import { Transcript } from '../../src/events.js';

const timing = { start: '2030-01-01T00:00:00.000Z' };
const usage = { in: 3, out: 2, breakdown: [{ provider: 'p', model: 'm', in: 3, out: 2 }] };
const end = (status) => ({ type: 'turn:end', status, usage, timing });
const start = (part) => ({ type: 'part:start', part });
const text = (id) => start({ id, type: 'text', text: '' });
const delta = (partId, delta) => ({ type: 'text:delta', partId, delta });
const action = (id) => start({ id, type: 'action', kind: 'tool', status: 'pending', detail: { name: 'find' } });
const reset = (...partIds) => ({ type: 'step:reset', partIds, reason: 'cut_stream' });
const child = (partId, event) => ({ type: 'action:child-event', partId, event: { turnId: 'child', ...event } });

function reduce(events, transcript = new Transcript()) {
  for (const event of events) transcript.apply({ turnId: 't', ...event });
  return transcript;
}
const partsAfter = (events) => reduce(events).getTurn('t').parts;

function objectsIn(value, found = new Set()) {
  if (typeof value !== 'object' || !value) return found;
  for (const item of Object.values(value)) objectsIn(item, found);
  return found.add(value);
}

const userTurn = { id: 'u', owner: 'user', status: 'complete', parts: [{ id: 'u.0', type: 'text', text: 'Hi' }] };
const result = { type: 'success', content: [{ type: 'text', text: 'found' }] };
const wholeSend = [
  { type: 'turn:user', turn: userTurn },
  { type: 'turn:start', timing },
  start({ id: 'a', type: 'thinking' }),
  { type: 'thinking:delta', partId: 'a', delta: 'Hm' },
  { type: 'thinking:summary-delta', partId: 'a', delta: 'Plan' },
  { type: 'thinking:update', partId: 'a', redacted: true },
  action('b'),
  { type: 'action:args-delta', partId: 'b', delta: '{"id":1}' },
  { type: 'step:end', usage },
  { type: 'action:running', partId: 'b', parameters: { id: 1 } },
  { type: 'action:complete', partId: 'b', result },
  start({ id: 'c', type: 'compaction', status: 'running' }),
  { type: 'compaction:update', partId: 'c', update: { summary: 'So far', progress: 0.5 } },
  { type: 'compaction:complete', partId: 'c' },
  { type: 'annotation:start', annotation: { id: 'n', kind: 'note', label: 'Waiting', data: { for: 1 } } },
  { type: 'annotation:end', annotation: { id: 'n', kind: 'note', label: 'Waited' } },
  text('d'),
  delta('d', 'Do'),
  delta('d', 'ne'),
  { type: 'text:citation', partId: 'd', citation: { title: 'Ledger' } },
  { type: 'part:end', partId: 'd' },
  end('complete'),
];

test('a send reduces to a user turn and an agent turn', () => {
  const detail = { name: 'find', parameters: { id: 1 }, result };
  expect(reduce(wholeSend).turns).toEqual([
    userTurn,
    {
      id: 't',
      owner: 'agent',
      status: 'complete',
      timing,
      usage,
      annotations: [{ id: 'n', kind: 'note', label: 'Waited', data: { for: 1 }, status: 'complete' }],
      parts: [
        { id: 'a', type: 'thinking', text: 'Hm', summary: 'Plan', redacted: true },
        { id: 'b', type: 'action', kind: 'tool', status: 'complete', detail },
        { id: 'c', type: 'compaction', status: 'complete', summary: 'So far', progress: 0.5 },
        { id: 'd', type: 'text', text: 'Done', citations: [{ title: 'Ledger' }] },
      ],
    },
  ]);
});

test('events are neither changed nor shared with the turns', () => {
  const before = structuredClone(wholeSend);
  const given = objectsIn(wholeSend);
  const transcript = new Transcript();
  for (const event of wholeSend) {
    expect([...objectsIn(reduce([event], transcript).turns)].filter((item) => given.has(item))).toEqual([]);
  }
  expect(wholeSend).toEqual(before);
});

test('a transcript restored at any point carries on to the same turns, and leaves its seed alone', () => {
  const events = [action('z'), child('z', text('x')), child('z', delta('x', 'a')), ...wholeSend];
  for (let cut = 0; cut < events.length; cut++) {
    const seed = reduce(events.slice(0, cut)).turns;
    const before = structuredClone(seed);
    expect(reduce(events.slice(cut), new Transcript(seed)).turns).toEqual(reduce(events).turns);
    expect(seed).toEqual(before);
  }
});

test('a running turn shows its usage, arguments and progress so far', () => {
  const args = (delta) => ({ type: 'action:args-delta', partId: 'a', delta });
  const progress = (chunk) => ({ type: 'action:progress', partId: 'b', chunk });
  const step = { type: 'step:end', usage };
  const events = [action('a'), args('{"i'), args('d"'), step, step, action('b'), progress('1'), progress('2')];
  expect(reduce(events).getTurn('t')).toMatchObject({
    usage: { in: 6, out: 4 },
    parts: [{ detail: { pendingArguments: '{"id"' } }, { detail: { result: { type: 'in-progress', content: '12' } } }],
  });
});

test('a reset removes the named parts, and the lost attempt cannot write them back', () => {
  const events = [text('a'), text('b'), text('c'), action('d'), text('e'), reset('b', 'd', 'unseen')];
  const parts = partsAfter([...events, delta('b', 'late'), delta('unseen', 'late')]);
  expect(parts.map((part) => part.id)).toEqual(['a', 'c', 'e']);
});

test.each([[[reset('a')]], [[]]])('a part that starts again holds only its new content', (between) => {
  const parts = partsAfter([text('a'), delta('a', 'old'), ...between, text('a'), delta('a', 'new')]);
  expect(parts).toEqual([{ id: 'a', type: 'text', text: 'new' }]);
});

test('a turn that ends leaves nothing running, sub-agents included', () => {
  const error = { type: 'model', message: 'No quota' };
  const compaction = start({ id: 'c', type: 'compaction', status: 'running' });
  const running = { type: 'action:running', partId: 'b' };
  const events = [action('a'), action('b'), running, child('b', action('x')), compaction, { type: 'error', error }];
  expect(reduce([...events, end('error'), running]).getTurn('t')).toMatchObject({
    status: 'error',
    error,
    parts: [
      { status: 'cancelled' },
      { status: 'cancelled', detail: { children: [{ status: 'cancelled', parts: [{ status: 'cancelled' }] }] } },
      { status: 'error' },
    ],
  });
});

test.each([
  ['interrupted', 'cancelled'],
  ['denied', 'error'],
])('an action error of type %s gives the status %s, whatever progress follows', (type, status) => {
  const error = { type, message: 'No' };
  const late = { type: 'action:progress', partId: 'a', chunk: 'late' };
  const [part] = partsAfter([action('a'), { type: 'action:error', partId: 'a', error }, late]);
  expect(part).toMatchObject({ status, detail: { result: { type: 'error', error } } });
});

test('child events nest to any depth', () => {
  const [part] = partsAfter([action('a'), child('a', action('b')), child('a', child('b', delta('c', 'deep')))]);
  expect(part.detail.children[0].parts[0].detail.children[0].parts).toEqual([{ id: 'c', type: 'text', text: 'deep' }]);
});

test('a reader that joins in mid-turn sees the text and thinking that follow', () => {
  const thinking = { type: 'thinking:delta', partId: 'b', delta: 'so' };
  expect(partsAfter([{ type: 'action:complete', partId: 'x', result }, delta('a', 'rest'), thinking])).toEqual([
    { id: 'a', type: 'text', text: 'rest' },
    { id: 'b', type: 'thinking', text: 'so' },
  ]);
});

test('unknown events and offsets already applied change nothing', () => {
  expect(reduce([{ type: 'audio:delta', partId: 'a' }]).turns).toEqual([]);
  const logged = wholeSend.map((event, offset) => ({ ...event, offset }));
  expect(reduce([...logged.slice(0, -3), ...logged]).turns).toEqual(reduce(wholeSend).turns);
});

test('in a turn of 15,000 parts, an event touches none of the older ones', () => {
  const transcript = reduce(Array.from({ length: 15_000 }, (_, index) => text(`p${index}`)));
  const turn = transcript.getTurn('t');
  const touched = new Set();
  turn.parts = new Proxy(turn.parts, {
    get(parts, key) {
      if (Number(String(key)) < 15_000) touched.add(key);
      return parts[key];
    },
  });
  reduce([text('a'), delta('a', 'x'), delta('p7', 'y'), reset('a', 'unseen'), action('b')], transcript);
  expect(touched.size).toBe(0);
  expect([turn.parts.length, turn.parts[7].text]).toEqual([15_001, 'y']);
});
