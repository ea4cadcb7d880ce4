import { expect, inject, onTestFinished, test } from 'vitest';
import { startNode } from '../support/harness.js';
import { noPostgres } from '../support/postgres.js';

test.skipIf(noPostgres)(
  'a fleet answers every send once, and readers miss nothing, while one worker is killed and one drained',
  { tags: ['slow'], timeout: 120_000 },
  async () => {
    const check = startNode(['scripts/fleet-check.mjs', '20'], { LONGHAUL_TEMPORAL_BIN: inject('temporal').binary });
    // Gives it the chance to stop its own processes.
    onTestFinished(() => check.kill('SIGTERM'));
    const { code, stdout, stderr } = await check.exited;
    expect(code, stderr).toBe(0);
    const figures = JSON.parse(stdout);
    expect(figures.answered).toBe(60);
    expect(figures.toolCallsInDoubt).toBeGreaterThan(0);
    expect(figures.readerConnections).toBeGreaterThan(60);
  },
);
