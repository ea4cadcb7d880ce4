// Sessions whose steps are so quick that they run as local activities. Now and then one kills its worker between two of
// them, and is then stopped, steered or cancelled before Temporal has given its workflow task to another.
import { setTimeout as sleep } from 'node:timers/promises';
import { answerTo, auditPlans, readLog, recordsOf } from '../../test/support/plans.mjs';

const REST_MS = 500;

export class Runners {
  /** Of the kills, those that took a workflow task with them. The others hit an ordinary activity. */
  lostTasks = 0;
  #temporal;
  #runners;
  /** The signals that are to follow the next kills. */
  #waiting = [];

  constructor(client, temporal, count) {
    this.#temporal = temporal;
    this.#runners = Array.from({ length: count }, (_, index) => ({
      session: client.session(`r${index}`, { agent: 'runner' }),
      results: new Map(),
    }));
  }

  get stuck() {
    return this.#runners.filter(({ finished }) => !finished).map(({ session }) => session.sessionId);
  }

  /** The next turn to begin kills its worker. Resolves to whether it got that far and the signal was sent. */
  killThen(signal) {
    return new Promise((resolve) => this.#waiting.push({ signal, resolve }));
  }

  async onWorkerKilledBy(sessionId) {
    const runner = this.#runners.find(({ session }) => session.sessionId === sessionId);
    const { kill, order } = runner;
    const workflow = this.#temporal.workflow.getHandle(sessionId);
    // A cancel names its send, so that one that comes late cannot hit the next.
    const argument = { stop: {}, cancel: { id: order }, steer: { id: `${order}s`, message: `${order}s: work` } };
    try {
      const { raw } = await workflow.describe();
      await workflow.signal(kill.signal, argument[kill.signal]);
      if (raw.pendingWorkflowTask?.startedTime && !raw.pendingActivities?.length) this.lostTasks++;
      kill.resolve(true);
    } catch {
      // Temporal is down.
      kill.resolve(false);
    }
  }

  /** `send` resolves to a send's result, however often it has to ask. */
  converse(isInjecting, send) {
    const converseIn = async (runner) => {
      for (let turn = 0; isInjecting() || this.#waiting.length; turn++) {
        const order = `${runner.session.sessionId}-${turn}`;
        const kill = this.#waiting.shift();
        Object.assign(runner, { kill, order });
        const plan = kill ? 'work work+work work die work' : 'work work+work work';
        runner.results.set(order, await send(runner.session, `${order}: ${plan}`, order));
        kill?.resolve(false);
        await sleep(REST_MS);
      }
      // After this turn, no other is under way: not even one that a steer began.
      const order = `${runner.session.sessionId}-last`;
      runner.results.set(order, await send(runner.session, `${order}: work`, order));
      runner.finished = true;
    };
    return this.#runners.map(converseIn);
  }

  async audit(store, log) {
    const found = { repeatedEffects: [], untoldEffects: [], wrongRecords: [] };
    for (const { session, results } of this.#runners) {
      const { sessionId } = session;
      const problems = auditPlans(await recordsOf(store, sessionId), readLog(log, `${sessionId}-`));
      for (const [kind, list] of Object.entries(problems)) found[kind].push(...list);
      for (const [order, { response, stopReason, error }] of results) {
        const isAnswered = response === answerTo(order) || response === answerTo(`${order}s`);
        const wasInterrupted = stopReason === 'stopped' || error?.code === 'CANCELLED';
        if (!isAnswered && !wasInterrupted) found.wrongRecords.push(`${order}: ${error?.message ?? response}`);
      }
    }
    return found;
  }
}
