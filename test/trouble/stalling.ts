import { expect } from 'vitest';
import { temporal } from '../support/harness.js';

export const slow = { tags: ['slow'] };
export const WITHIN = { timeout: 10_000, interval: 100 };
export const stallWith = (reason) => ({
  reason: expect.stringMatching(reason),
  since: expect.stringMatching(/^20.*Z$/),
});
export const lineOf = async (client, { sessionId }) =>
  (await client.list()).find((line) => line.sessionId === sessionId);
export const rawStatus = ({ sessionId }) => temporal.workflow.getHandle(sessionId).query('status');

export async function expectStalled(client, session, reason) {
  const both = async () => [(await session.status()).stalled, (await lineOf(client, session))?.stalled];
  await expect.poll(both, WITHIN).toEqual([stallWith(reason), stallWith(reason)]);
}
