import { setTimeout as sleep } from 'node:timers/promises';
import { StoreFailure } from '../core/errors.js';

/**
 * Repeats a write until the store takes it. What a model or a tool has produced exists only in this process until then,
 * and other processes wait for whatever this one has claimed. The write must be safe to repeat, since an answer can be lost.
 */
export async function persist<T>(write: () => Promise<T>): Promise<T> {
  for (let delay = 50; ; delay = Math.min(delay * 2, 1000)) {
    try {
      return await write();
    } catch (error) {
      if (!(error instanceof StoreFailure)) throw error;
    }
    await sleep(delay, undefined, { ref: false });
  }
}
