import { performance } from 'node:perf_hooks';
import { LRUCache } from 'lru-cache';

/** Work that takes longer is not for a local activity, which holds up its workflow's signals and queries. */
export const QUICK_MS = 100;
/** However busy the process is, work is slow once it takes this many times that. */
const MAX_SLOWDOWN = 8;

/** Tells quick work from slow, and remembers which each model and tool was last time. */
export class Pace {
  /** The activities under way in this process. */
  running = 0;
  readonly #slow = new LRUCache<string, true>({ max: 10_000 });

  /**
   * Leaves out the time that this thread spent on other activities. In a busy process everything would otherwise count
   * as slow, and take the way that costs most.
   */
  startStopwatch(): () => number {
    const start = performance.eventLoopUtilization();
    return () => {
      const { idle, active } = performance.eventLoopUtilization(start);
      return Math.max(idle + active / Math.max(1, this.running), (idle + active) / MAX_SLOWDOWN);
    };
  }

  isSlow(kind: 'model' | 'tool', name: string): true | undefined {
    return this.#slow.get(`${kind} ${name}`);
  }

  async measure<T>(kind: 'model' | 'tool', name: string, work: () => Promise<T>): Promise<T> {
    const elapsed = this.startStopwatch();
    return work().finally(() => {
      if (elapsed() > QUICK_MS) this.#slow.set(`${kind} ${name}`, true);
      else this.#slow.delete(`${kind} ${name}`);
    });
  }
}
