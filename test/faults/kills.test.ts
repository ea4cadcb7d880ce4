// The interleaving test predicts how each operation ends. Across a kill nothing can, so this one audits the records.
import { randomUUID } from 'node:crypto';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { eventually, isInLocalRun, signal, workersFor } from '../engine/lost-task-fixture.js';
import { answerTo, auditPlans, NO_PROBLEMS } from '../support/plans.mjs';

const SEED = Number(process.env.SEED ?? 1);
const KILLS = Number(process.env.KILLS ?? 4);
const SESSIONS = 6;

const word = fc.oneof(
  { weight: 6, arbitrary: fc.constant('work') },
  fc.constantFrom('work+work', 'work+ordinary', 'ordinary'),
  fc.constantFrom('delegate(work,work)', 'work+delegate(work)'),
);
const plan = fc.array(word, { minLength: 3, maxLength: 6 }).map((words) => words.join(' '));
const interruption = fc.constantFrom('stop', 'steer', 'cancel');
const afterwards = fc.array(fc.constantFrom('stop', 'steer', 'cancel', 'clear', 'send'), { maxLength: 2 });

/** Each session gets a plan, the worker dies at some request or side effect, and each session gets some signals. */
const round = fc.record({
  diesAtBeat: fc.integer({ min: 2 * SESSIONS, max: 7 * SESSIONS }),
  orders: fc.array(fc.tuple(plan, interruption, afterwards), { minLength: SESSIONS, maxLength: SESSIONS }),
});

test.for(['named', 'inline'])(
  'under any signals that wait for a worker killed in local steps, each side effect happens once and is told (%s)',
  { tags: ['slow'], concurrent: true, timeout: 120_000 + KILLS * 60_000 },
  async (kind, context) => {
    const ids = Array.from({ length: SESSIONS }, () => randomUUID());
    const workers = await workersFor(kind, ids, context);
    const sent = new Map(ids.map((id) => [id, []]));
    function say(id, name, words) {
      const sendId = `${id}-${sent.get(id).length}`;
      sent.get(id).push(sendId);
      return signal(id, name, { id: sendId, message: `${sendId}: ${words}` });
    }

    // Only its own program can start the session of an inline agent.
    const first = workers.start({ greets: true });
    for (const id of ids) await eventually(async () => (await workers.store.outcomes(id, ['hello'])).length);
    await first.kill();

    let lostTasks = 0;
    for (const { diesAtBeat, orders } of fc.sample(fc.noBias(round), { seed: SEED, numRuns: KILLS })) {
      await Promise.all(ids.map((id, index) => say(id, 'send', orders[index][0])));
      await workers.start({ diesAtBeat }).death();
      const interrupt = async (id, [, name, more]) => {
        if (await isInLocalRun(id)) lostTasks++;
        for (const next of [name, ...more])
          await (next === 'steer' || next === 'send' ? say(id, next, 'work work') : signal(id, next));
        // Or the next worker could die of the other sessions' work before Temporal gave it this one's.
        await eventually(async () => !(await isInLocalRun(id)));
      };
      await Promise.all(ids.map((id, index) => interrupt(id, orders[index])));
    }
    expect(lostTasks).toBeGreaterThanOrEqual(KILLS);

    workers.start();
    for (const id of ids) {
      await say(id, 'send', 'work');
      const results = await Promise.all(sent.get(id).map((sendId) => workers.result(id, sendId)));
      expect(results.filter(({ error }) => error && error.kind !== 'abort')).toEqual([]);
      expect(results.at(-1).response).toBe(answerTo(sent.get(id).at(-1)));

      await workers.subAgentsEnded(id);
      const records = await workers.records(id);
      expect(auditPlans(records, workers.entries(id))).toEqual(NO_PROBLEMS);
      const said = records.archive.flatMap(({ role, content }) => (role === 'user' ? content.split(':')[0] : []));
      expect(said).toEqual([...new Set(said)]);
      const responses = results.map(({ response }) => response);
      const taken = sent.get(id).filter((sendId, at) => responses[at]?.joined || responses[at] === answerTo(sendId));
      expect(said).toEqual(expect.arrayContaining(taken));
    }
  },
);
