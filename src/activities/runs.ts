import { keepAlive } from '../client/keep-alive.js';
import { takeOwnSignals } from '../client/own-signals.js';
import { activityKeyOf, type ActivityInput, type ActivityName, type Handover, type Receipt } from '../core/steps.js';
import type { Services } from './context.js';
import { runActivity, type ActivityEnding } from './index.js';
import { QUICK_MS } from './pace.js';

/** These cost money or have effects. The others are simply done again. */
const JOINED: ActivityName[] = ['modelStep', 'compactConversation', 'callTool'];

const CHECK_EVERY_MS = 20;

type Input = ActivityInput<ActivityName>;

export interface Run {
  ending: Promise<ActivityEnding>;
  /** Temporal no longer waits for it. */
  drop(this: void): void;
}

/**
 * The work of this process's activities. It outlives the activity that began it: when that was a local one, or Temporal
 * lost sight of it, the next activity for the same work joins it.
 */
export class Runs {
  readonly #services: Services;
  readonly #joinable = new Map<string, Run>();
  readonly #controllers = new Set<AbortController>();

  constructor(services: Services) {
    this.#services = services;
  }

  get isIdle(): boolean {
    return this.#controllers.size === 0;
  }

  ordinary(name: ActivityName, input: Input, attempt: number, handover?: Handover): Run {
    // Temporal then offers the session's next workflow task to all who poll, this process among them.
    if (handover?.wasElsewhere && attempt === 1 && !input.session.agent) this.#services.unstick(input.session.id);
    return this.#join(name, input, { attempt, isFirstTry: attempt === 1 && !handover });
  }

  /** Gives the result if that comes quickly. If not, or if the work fails, an ordinary activity must take over. */
  local(name: ActivityName, input: Input, patienceMs: number): Promise<Receipt> {
    const limit = Math.min(patienceMs, QUICK_MS);
    const elapsed = this.#services.pace.startStopwatch();
    const { ending } = this.#join(name, input, { attempt: 1, isFirstTry: true });
    return new Promise((resolve) => {
      const check = () => (elapsed() < limit ? timer.refresh() : resolve({ handover: {} }));
      const timer: NodeJS.Timeout = setTimeout(check, CHECK_EVERY_MS);
      void ending.then(async (ended) => {
        // To hand over ends the workflow task, and so lets the signals in.
        const signals = JOINED.includes(name) && takeOwnSignals(input.session.id);
        await signals;
        clearTimeout(timer);
        resolve(
          ended.type === 'done' && !signals ? { ...ended.value, heldMs: Math.round(elapsed()) } : { handover: {} },
        );
      });
    });
  }

  abandonAll(): void {
    for (const controller of this.#controllers) controller.abort();
    this.#joinable.clear();
  }

  #join(name: ActivityName, input: Input, attempt: { attempt: number; isFirstTry: boolean }): Run {
    const key = `${input.session.incarnation} ${activityKeyOf(name, input)}`;
    const running = this.#joinable.get(key);
    if (running) return running;

    const services = this.#services;
    const controller = new AbortController();
    this.#controllers.add(controller);
    services.pace.running++;
    const context = { ...services, ...attempt, abandoned: controller.signal };
    const run: Run = {
      ending: keepAlive(() => runActivity(name, input, context)).finally(() => {
        services.pace.running--;
        this.#controllers.delete(controller);
        if (this.#joinable.get(key) === run) this.#joinable.delete(key);
      }),
      // Temporal also drops an attempt whose heartbeats it missed, which is no reason to throw work away.
      drop: () =>
        void services.isRunning(input.session.id).then((isRunning) => isRunning || controller.abort(), ignore),
    };
    if (JOINED.includes(name)) this.#joinable.set(key, run);
    return run;
  }
}

const ignore = () => {};
