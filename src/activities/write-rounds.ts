// The streams of a process write in rounds, so that the store can commit each round as one. A lone stream gets a round
// at once. The more streams write, the further apart the rounds are, and the more tokens each write carries.

/** The pause after a round grows by this much for each writer in it but the first. */
const PAUSE_PER_WRITER_MS = 2;
const MAX_PAUSE_MS = 20;
/** Beyond this rate, writers queue for a later round: each of 500 streams then writes every 125 ms. */
const WRITES_PER_MS = 4;

/** In the order in which they asked. */
const queue = new Set<() => void>();
let isRoundDue = false;
let lastRoundAt = 0;
let pauseMs = 0;

/** Calls `go` when it is the caller's turn to write. Returns the function that gives the turn up. */
export function requestWriteTurn(go: () => void): () => void {
  queue.add(go);
  scheduleRound();
  return () => void queue.delete(go);
}

function scheduleRound(): void {
  if (isRoundDue || !queue.size) return;
  isRoundDue = true;
  const wait = lastRoundAt + pauseMs - performance.now();
  if (wait >= 1) setTimeout(runRound, wait);
  else setImmediate(runRound);
}

function runRound(): void {
  const now = performance.now();
  // A round that a busy event loop has made late takes more writers, so that the rate holds.
  const room = Math.max(now - lastRoundAt, MAX_PAUSE_MS) * WRITES_PER_MS;
  let served = 0;
  for (const go of queue) {
    if (served >= room) break;
    queue.delete(go);
    go();
    served++;
  }
  lastRoundAt = now;
  pauseMs = Math.min((served - 1) * PAUSE_PER_WRITER_MS, MAX_PAUSE_MS);
  isRoundDue = false;
  scheduleRound();
}
