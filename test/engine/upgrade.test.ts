// The first release really runs here, and is killed with sessions in every state. This code then carries them on.
import { fork } from 'node:child_process';
import { randomBytes, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { beforeAll, describe, expect, test } from 'vitest';
import { errorOf, runtime, scratch } from '../support/harness.js';
import { answerTo, auditPlans, callsOf, labelsOf, NO_PROBLEMS, readLog, TOKENS_PER_REPLY } from '../support/plans.mjs';
import { freshDatabase, noPostgres } from '../support/postgres.js';
import { findRelease, releaseProblem, REPOSITORY } from './upgrade-release.js';

if (releaseProblem) console.warn(`${releaseProblem} The upgrade tests are SKIPPED.`);

/** Each pair of choices is in one of these. */
const DEPLOYMENTS = [
  { store: 'a data folder', kind: 'named', isEncrypted: false },
  { store: 'an encrypted data folder', kind: 'inline', isEncrypted: true },
  { store: 'a Postgres store', kind: 'inline', isEncrypted: false, isPostgres: true },
  { store: 'an encrypted Postgres store', kind: 'named', isEncrypted: true, isPostgres: true },
];

/** Runs the program until it reports. Then it is killed, with its embedded server if it has one. */
async function runProgram(orders, env) {
  const program = new URL('upgrade-program.mjs', import.meta.url);
  const child = fork(program, [JSON.stringify(orders)], { env: { ...process.env, ...env }, execArgv: [] });
  const exited = once(child, 'exit');
  const report = await Promise.race([once(child, 'message').then(([message]) => message), exited.then(() => {})]);
  child.kill('SIGKILL');
  await exited;
  const server = join(env.LONGHAUL_HOME, 'server.json');
  if (existsSync(server)) process.kill(JSON.parse(readFileSync(server, 'utf8')).pid, 'SIGKILL');
  if (!report) throw new Error(`The program ended without a report, on ${orders.release}`);
  return report;
}

/** On a busy machine the old release misses heartbeats and asks the model again, and it counts only the last reply. */
function distinct(entries) {
  const isSameReply = (a, b) => a.type === 'reply' && isDeepStrictEqual(a, b);
  return entries.filter((entry, index) => !entries.slice(0, index).some((earlier) => isSameReply(earlier, entry)));
}

async function upgrade(release, { kind, isEncrypted, isPostgres = false }) {
  const home = scratch();
  const log = join(scratch(), 'log');
  writeFileSync(log, '');
  const env = {
    LONGHAUL_HOME: home,
    LONGHAUL_TASK_QUEUE: `test-${randomUUID()}`,
    LONGHAUL_STORE: isPostgres ? await freshDatabase() : undefined,
    LONGHAUL_ENCRYPTION_KEY: isEncrypted ? randomBytes(32).toString('base64') : undefined,
    TEMPORAL_ADDRESS: isPostgres ? runtime.address : undefined,
  };
  const orders = { kind, log, prefix: `${randomUUID()}-` };
  const before = await runProgram({ ...orders, release, isOld: true }, env);
  const oldEntries = readLog(log);
  const after = await runProgram({ ...orders, release: REPOSITORY }, env);
  return { before, after, entries: [...distinct(oldEntries), ...readLog(log).slice(oldEntries.length)] };
}

const resultsIn = ({ archive }) =>
  callsOf(archive).map(({ result }) => (result.isError ? errorOf(result).type : result.content));
const answersIn = ({ archive }) =>
  archive.flatMap(({ finishReason, content }) => (finishReason === 'end_turn' ? content[0].text : []));
const withoutStream = (events) => events.filter(({ type }) => !type.endsWith(':delta'));

describe.skipIf(releaseProblem)('what release 0.1.0 left', { tags: ['slow'] }, () => {
  let release;
  beforeAll(async () => void (release = await findRelease()), 300_000);

  for (const deployment of DEPLOYMENTS) {
    const skip = deployment.isPostgres && noPostgres;
    describe(`in ${deployment.store}, of ${deployment.kind} agents`, { skip }, () => {
      let upgraded;
      beforeAll(async () => void (upgraded = await upgrade(release, deployment)), 300_000);

      /** Checks that a session has lost nothing, has repeated nothing and takes new work. Returns its records. */
      function carriedOn(name, turns = ['1']) {
        const [before, after] = [upgraded.before[name], upgraded.after[name]];
        expect([before.problem, after.problem]).toEqual([undefined, undefined]);
        expect(after.archive.slice(0, before.archive.length)).toEqual(before.archive);
        const earlier = withoutStream(before.events);
        expect(withoutStream(after.events).slice(0, earlier.length)).toEqual(earlier);

        const entries = upgraded.entries.filter(({ label }) => label.startsWith(`${name}-`));
        expect(auditPlans(after, entries)).toEqual(NO_PROBLEMS);
        expect(after.usage.in).toBe(labelsOf(entries, 'reply').length * TOKENS_PER_REPLY);
        const answers = [...turns, 'next'].map((id) => answerTo(`${name}-${id}`));
        expect(answersIn(after)).toEqual(answers);
        expect(after.repeated).toMatchObject({ ok: true, response: answers[0], replayed: true });
        expect(after.next).toMatchObject({ ok: true, response: answers.at(-1) });
        expect(after.workflowLength).toBe(after.conversation.length);
        return { ...after, before, results: resultsIn(after).slice(0, -1) };
      }

      test('an idle session and a closed one keep their conversations and their results', () => {
        expect(carriedOn('idle').results).toEqual(['did idle-1.0.0']);
        expect(carriedOn('closed').results).toEqual(['did closed-1.0.0']);
      });

      test('a waiting approval can be answered', () => {
        expect(carriedOn('approval').results).toEqual(['0.0', '1.0', '1.1', '2.0'].map((at) => `did approval-1.${at}`));
      });

      test('a sleep ends at its time, or at a steer', () => {
        expect(carriedOn('sleep').results[0]).toMatch(/^Slept until/);
        expect(carriedOn('long-sleep', ['steer']).results[1]).toMatch(/^Woken early/);
      });

      test('queued sends run in their order', () => {
        expect(carriedOn('queue', ['1', '2', '3']).results).toHaveLength(3);
      });

      test('a running sub-agent finishes, and its parent gets the answer', () => {
        const { results, subAgents } = carriedOn('sub-agent');
        expect(results[1]).toBe(answerTo('sub-agent-1.1.0'));
        expect(subAgents.map(resultsIn)).toEqual([
          ['did sub-agent-1.1.0.0.0', 'outcome_unknown', 'did sub-agent-1.1.0.2.0'],
        ]);
      });

      test("a sub-agent's approval can be answered through its parent", () => {
        expect(carriedOn('waiting-sub-agent').results).toEqual([answerTo('waiting-sub-agent-1.0.0')]);
      });

      test('a cut stream is voided and asked for again', () => {
        const { events, results } = carriedOn('stream');
        const { partId } = events.find(({ type }) => type === 'text:delta');
        expect(events.find(({ type }) => type === 'step:reset').partIds).toEqual([partId]);
        expect(results).toEqual(['did stream-1.0.0', 'did stream-1.1.0']);
      });

      test('a tool that was running is not run again', () => {
        const expected = ['did running-tool-1.0.0', 'outcome_unknown', 'did running-tool-1.2.0'];
        expect(carriedOn('running-tool').results).toEqual(expected);
      });

      test('a tool that had finished in an open step keeps its result', () => {
        expect(carriedOn('finished-tool').results).toEqual(['did finished-tool-1.0.0', 'outcome_unknown']);
      });

      test('a compacted session stays compacted, and its archive whole', () => {
        const { before, archive, conversation } = carriedOn('compacted', ['1', '2', '3']);
        expect(before.conversation[0].content).toBe('compacted-2: work');
        expect(conversation).toEqual(archive.slice(before.archive.length - before.conversation.length));
      });

      test('a session that had continued as new carries on, with its large result', () => {
        const { before, results } = carriedOn('continued');
        expect([before.hasContinued, results[0].length]).toEqual([true, 8.5 * 1024 * 1024]);
      });
    });
  }
});
