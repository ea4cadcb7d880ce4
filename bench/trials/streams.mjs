// How many sessions can stream at once. Sessions are added rung by rung, until the tokens come too late.
import { setTimeout as sleep } from 'node:timers/promises';
import { Audience } from '../audience.mjs';
import { newTask } from '../rig.mjs';
import { endStreams } from '../ticker.mjs';

export const MAX_P99_MS = 250;
const ENDLESS = 100_000;
const [BEGIN_TIMEOUT_MS, SETTLE_MS, WINDOW_MS, END_TIMEOUT_MS] = [40_000, 1000, 2000, 15_000];

/** The plugins give way early, so they climb small rungs. The other sides skip those to save time. */
const RUNGS = { plugin: [1, 5, 10, 15, 25, 50, 100, 250, 500], other: [50, 150, 300, 500, 750, 1000] };

const within = (ms, promise) => Promise.race([promise.then(() => true), sleep(ms, false)]);

/** Runs sessions in the side's process and reads them in this one. */
function audienceOf(side) {
  const audience = new Audience();
  const leaving = new AbortController();
  const runs = [];
  return {
    join(task) {
      runs.push(side.run(task).catch((error) => console.error(error.message)));
      return audience.listen(side.tokens(task.id, leaving.signal));
    },
    p99: (ms) => audience.p99(ms),
    leave() {
      leaving.abort();
      return Promise.all(runs);
    },
  };
}

/** `grow(size)` adds streams and resolves once all are steady, or to `false` if some never began. */
export function crowdOf(side) {
  const audience = side.audience ?? audienceOf(side);
  let streaming = 0;
  return {
    async grow(size) {
      const joining = Array.from({ length: size - streaming }, () => audience.join(newTask({ tokens: ENDLESS })));
      streaming = size;
      const began = await within(BEGIN_TIMEOUT_MS, Promise.all(joining));
      await sleep(SETTLE_MS);
      return began;
    },
    p99: audience.p99,
    async end() {
      // An overloaded side may open some streams only after others have ended.
      const ending = setInterval(endStreams, 100);
      const [ended] = await Promise.all([within(END_TIMEOUT_MS, audience.leave()), sleep(500)]);
      clearInterval(ending);
      // What it has left to do would slow the next side.
      if (!ended) side.kill();
    },
  };
}

export async function mostStreams(side) {
  const rungs = process.env.RUNGS?.split(',').map(Number) ?? RUNGS[side.isPlugin ? 'plugin' : 'other'];
  const crowd = crowdOf(side);
  const p99BySize = {};
  let sessions = 0;
  for (const size of rungs) {
    p99BySize[size] = (await crowd.grow(size)) ? await crowd.p99(WINDOW_MS) : Infinity;
    if (p99BySize[size] >= MAX_P99_MS) break;
    sessions = size;
  }
  await crowd.end();
  return { sessions, p99BySize };
}
