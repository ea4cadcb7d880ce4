// How soon one session's tokens reach a reader in another process.
import { now } from '../clock.mjs';
import { newTask } from '../rig.mjs';
import { median, quantile } from '../statistics.mjs';

export async function stream(side, tokens) {
  const task = newTask({ tokens });
  const began = now();
  const arrivals = [];
  async function read() {
    for await (const text of side.tokens(task.id)) {
      for (const sentAt of text.trim().split(' '))
        arrivals.push({ delay: now() - Number(sentAt), since: now() - began });
      if (arrivals.length >= tokens) break;
    }
  }
  await Promise.all([side.run(task), read()]);
  return arrivals;
}

export async function tokenDelay(side) {
  const delays = (await stream(side, 100)).map(({ delay }) => delay);
  return { p50: median(delays), p99: quantile(delays, 0.99) };
}

export async function firstToken(side) {
  const times = [];
  while (times.length < 3) times.push((await stream(side, 10))[0].since);
  return { ms: median(times) };
}
