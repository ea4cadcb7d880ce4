// The process behind `--detach` and `schedule`. It takes one job from the command that started it.
import { once } from 'node:events';
import { join } from 'node:path';
import type { SessionClient } from '../client/session-client.js';
import { messageOf, type LonghaulError } from '../core/errors.js';
import { tryLock } from '../platform/file-lock.js';
import type { Job } from './background.js';
import { beforeExit, exit } from './exit.js';
import { hostSession, serveProject } from './hosting.js';
import { projectClient, projectConfig, projectRuntime } from './project.js';
import { stopRequested } from './worker.js';

async function retryIfFailed(session: SessionClient): Promise<void> {
  await session.submitRetry().catch((error: LonghaulError) => {
    if (error.code !== 'NOTHING_TO_RETRY') throw error;
  });
}

/** Resolves when the job is accepted, to a function that resolves when this process is no longer needed. */
async function take({ session }: Job, stopping: Promise<void>): Promise<() => Promise<unknown>> {
  if (session?.choice.adHoc) {
    const client = await hostSession(session.id, session.choice);
    if (session.message) await client.submit({ message: session.message });
    const idle = async () => {
      // Other commands may send to the session while it runs.
      for (let handles; (handles = await client.resume()).length;)
        await Promise.allSettled(handles.map(({ final }) => final));
    };
    if (!session.message && !(await client.resume()).length) await retryIfFailed(client);
    return () => Promise.race([idle(), stopping]);
  }
  // One worker serves all named agents of a folder, and stays until `longhaul down`. A fleet needs none from here.
  const { settings } = await projectRuntime();
  const unlock =
    ((await projectConfig()) || !settings.address) && tryLock(join(settings.home, 'host.lock'), 'exclusive', 100);
  if (unlock) {
    beforeExit(async () => unlock());
    await serveProject();
  }
  if (session) {
    const client = await projectClient();
    if (session.message)
      await client.session(session.id, { agent: session.choice.named }).submit({ message: session.message });
    else await retryIfFailed(client.session(session.id));
  }
  return async () => unlock && stopping;
}

const stopping = stopRequested();
const [job] = (await once(process, 'message')) as [Job];
const answer = (message: object) => new Promise((sent) => process.send!(message, sent));
try {
  const finished = await take(job, stopping);
  await answer({});
  await finished();
} catch (error) {
  console.error(messageOf(error));
  if (process.connected) await answer({ problem: messageOf(error) });
}
await exit();
