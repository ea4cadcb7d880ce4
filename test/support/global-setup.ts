import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { findTemporalBinary, joinServer } from '../../dist/runtime/server/index.js';

/** One real Temporal server for the whole run. Each test file has its own task queue and store on it. */
export default async function setup(project) {
  const root = mkdtempSync(join(tmpdir(), 'longhaul-test-'));
  const binary = await findTemporalBinary({ onNotice: console.log });
  const server = await joinServer(join(root, 'server'));
  project.provide('temporal', { root, binary, address: server.address });
  return () => {
    server.release();
    rmSync(root, { recursive: true, force: true, maxRetries: 5 });
  };
}
