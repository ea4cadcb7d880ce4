// A detached process beside each server. It stops the server when all users died without the chance to do so.
import { copyFileSync, statSync, truncateSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { readServerRecord, stopServer, whileUnused } from '../../client/discovery.js';
import { isRunning, killIfRunsWith } from '../../client/server-process.js';
import { logPath, olderLogPath } from './files.js';

const ROUND_MS = 1000;
/** Long enough for a crashed program to be run again and find its server warm. */
const IDLE_ROUNDS = 15;
const MAX_LOG_BYTES = 5 * 1024 * 1024;

const { home, pid, marks } = JSON.parse(process.argv[2]!) as { home: string; pid: number; marks: string[] };
const isRecorded = () => readServerRecord(home)?.pid === pid;
let idleRounds = 0;

function tend(): void {
  // The folder was deleted or replaced, so nobody can find this server again.
  if (!isRecorded()) return killIfRunsWith(pid, ...marks);
  const unused = whileUnused(home, () => {
    if (idleRounds >= IDLE_ROUNDS && isRecorded()) stopServer(home);
  });
  idleRounds = unused ? idleRounds + 1 : 0;
  if (statSync(logPath(home)).size > MAX_LOG_BYTES) {
    copyFileSync(logPath(home), olderLogPath(home));
    truncateSync(logPath(home));
  }
}

for (await sleep(ROUND_MS); isRunning(pid); await sleep(ROUND_MS)) {
  try {
    tend();
  } catch {
    // The folder is half deleted or the disk is full. The next round looks again.
  }
}
