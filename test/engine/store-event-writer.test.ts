import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { delta } from './store-fixtures.js';

let EventWriter;

beforeEach(async () => {
  // The pace of writes belongs to the process, and must start on the same clock as the test.
  vi.resetModules();
  ({ EventWriter } = await import('../../src/activities/event-writer.js'));
  vi.useFakeTimers();
});
afterEach(() => void vi.useRealTimers());

function stream(write = async () => {}) {
  const writes = [];
  const onError = vi.fn();
  const writer = new EventWriter((events) => {
    writes.push({ at: Date.now(), deltas: events.map((event) => event.delta) });
    return write();
  }, onError);
  return { writer, writes, onError };
}

/** Each stream gets a token every 20 ms, whose text is the time at which it came. Returns the delay of each. */
async function delaysOf(streams) {
  for (let ms = 0; ms < 2000; ms++) {
    for (let index = ms % 20; index < streams.length; index += 20) streams[index].writer.emit(delta(Date.now()));
    await vi.advanceTimersByTimeAsync(1);
  }
  await Promise.all(streams.map(({ writer }) => writer.close()));
  return streams.flatMap(({ writes }) => writes.flatMap(({ at, deltas }) => deltas.map((emitted) => at - emitted)));
}

test('a reply that arrives whole causes no write of its own', async () => {
  const { writer, writes } = stream();
  writer.emit(delta('a'));
  await vi.advanceTimersByTimeAsync(1);
  writer.emit(delta('b'));
  expect(await writer.takeRest()).toEqual([delta('a'), delta('b')]);
  await vi.runAllTimersAsync();
  expect(writes).toEqual([]);
});

test('a lone stream writes each token after its first at once', async () => {
  const [, ...later] = await delaysOf([stream()]);
  expect(later).toEqual(Array(99).fill(0));
});

test('500 streams write several tokens at a time, in few rounds, and none waits long', async () => {
  const streams = Array.from({ length: 500 }, () => stream());
  const delays = await delaysOf(streams);
  const writes = streams.flatMap((each) => each.writes);
  expect(delays).toHaveLength(50_000);
  expect(writes.length).toBeLessThan(10_000);
  expect(new Set(writes.map(({ at }) => at)).size).toBeLessThan(150);
  expect(delays.filter((delay) => delay > 200).length).toBeLessThan(500);
});

test('events gather in order behind a write that is pending, and the rest is handed over only after it', async () => {
  let finish;
  const { writer, writes } = stream(() => new Promise((resolve) => (finish = resolve)));
  for (const text of 'abc') {
    writer.emit(delta(text));
    await vi.advanceTimersByTimeAsync(10_000);
  }
  const taken = vi.fn();
  const rest = writer.takeRest().then(taken);
  await vi.runAllTimersAsync();
  expect(taken).not.toHaveBeenCalled();
  finish();
  await rest;
  expect(writes).toMatchObject([{ deltas: ['a'] }]);
  expect(taken).toHaveBeenCalledWith([delta('b'), delta('c')]);
});

test('closing writes what is waiting without waiting for its turn, and reports a failure', async () => {
  const { writer, writes, onError } = stream(() => Promise.reject(new Error('refused')));
  writer.emit(delta('a'));
  await writer.close();
  expect(writes).toMatchObject([{ deltas: ['a'] }]);
  expect(onError).toHaveBeenCalledWith(new Error('refused'));
});
