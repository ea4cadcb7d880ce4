import { patched } from '@temporalio/workflow';

/**
 * Whether this is a part of history that release 0.1.0 wrote, which must be replayed as that release ran it. Ask only
 * where the two differ in what they start or record: the first "no" of a run adds a marker to its history.
 */
export const isReplayingFirstRelease = (): boolean => !patched('after-0.1.0');
