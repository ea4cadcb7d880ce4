import { LRUCache } from 'lru-cache';
import type { SessionRef } from '../core/journal.js';
import type { StallReport } from '../core/steps.js';
import type { StoreHealth } from '../stores/health.js';

/** A failure is worth telling once the next attempt is this far away, or this many have been made. */
const LONG_DELAY_MS = 1000;
const MANY_ATTEMPTS = 6;
const CHECK_EVERY_MS = 1000;
/** Checks are counted, not timed, so that a blocked event loop counts for one. */
const CHECKS_FOR_A_WAIT = 5;
const CHECKS_FOR_THE_STORE = 2;
/** A reason can differ at each attempt, as by a request id, and each report goes into the workflow's history. */
const REPORT_AGAIN_MS = 30_000;

export const STALL_WARNING = 'LONGHAUL_STALLED';

interface Target {
  session: SessionRef;
  /** Names the activity among those of its session. */
  activity: string;
  attempt: number;
  health: StoreHealth;
  send(this: void, report: StallReport): Promise<unknown>;
}

/** What this process last said of each activity, across its attempts. */
const reports = new LRUCache<string, { reason: string; at: number; sent: Promise<unknown> }>({ max: 10_000 });

/** Watches one attempt of an activity, and tells the workflow and the log when it cannot go on. */
export class StallWatch {
  readonly #target: Target;
  readonly #key: string;
  readonly #timer: NodeJS.Timeout;
  readonly #waits = new Set<{ what: string; checks: number }>();
  #storeChecks = 0;
  #isHeldUp = false;
  /** An earlier attempt, perhaps on another worker, may have left a stall. */
  #mayBeStalled: boolean;

  constructor(target: Target) {
    this.#target = target;
    this.#key = `${target.session.incarnation} ${target.activity}`;
    this.#mayBeStalled = target.attempt > 1;
    if (!this.#mayBeStalled) reports.delete(this.#key);
    this.#timer = setInterval(() => this.#check(), CHECK_EVERY_MS).unref();
  }

  /** For code that should be quick and is not ours, so that nothing bounds it. `what` starts a sentence. */
  async whileWaitingFor<T>(what: string, work: Promise<T>): Promise<T> {
    const wait = { what, checks: 0 };
    this.#waits.add(wait);
    return work.finally(() => this.#waits.delete(wait));
  }

  /** The attempt has failed, and another will follow. */
  failed(reason: string, delayMs = 0): void {
    if (delayMs >= LONG_DELAY_MS || this.#target.attempt >= MANY_ATTEMPTS) this.#report(reason);
  }

  /** The attempt has got further than those before it. The workflow sees for itself when the activity ends. */
  readonly clear = (): void => {
    if (!this.#mayBeStalled) return;
    this.#mayBeStalled = false;
    void this.#send();
    reports.delete(this.#key);
  };

  end(): void {
    clearInterval(this.#timer);
  }

  #check(): void {
    const { trouble } = this.#target.health;
    this.#storeChecks = trouble ? this.#storeChecks + 1 : 0;
    const slow = [...this.#waits].filter((wait) => ++wait.checks >= CHECKS_FOR_A_WAIT).at(-1);
    const reason = this.#storeChecks >= CHECKS_FOR_THE_STORE ? trouble : slow && `${slow.what} does not answer.`;
    if (reason) this.#report(reason);
    else if (this.#isHeldUp) this.clear();
    this.#isHeldUp = !!reason;
  }

  #report(reason: string): void {
    this.#mayBeStalled = true;
    const before = reports.get(this.#key);
    if (before && (before.reason === reason || Date.now() - before.at < REPORT_AGAIN_MS)) return;
    const message = `Session ${JSON.stringify(this.#target.session.id)} cannot go on for now. ${reason}`;
    process.emitWarning(message, { type: 'LonghaulWarning', code: STALL_WARNING });
    reports.set(this.#key, { reason, at: Date.now(), sent: this.#send(reason) });
  }

  /** In order with the report before. One that Temporal did not take is made again at the next occasion. */
  async #send(reason?: string): Promise<void> {
    const { activity, send } = this.#target;
    await reports.get(this.#key)?.sent;
    await send({ activity, reason }).catch(() => reports.delete(this.#key));
  }
}
