import { loadConfig, runtimeOptionsOf } from '../runtime/config.js';
import { Runtime } from '../runtime/runtime.js';
import { startWorker, type LonghaulWorker } from '../runtime/worker.js';
import { note } from './terminal.js';

export interface WorkerOptions {
  config?: string;
}

export async function startConfiguredWorker(options: WorkerOptions): Promise<LonghaulWorker> {
  const config = await loadConfig(options.config);
  const runtime = Runtime.for(runtimeOptionsOf(config));
  runtime.onNotice = note;
  const running = await startWorker(config);
  const server = await runtime.server();
  console.log(
    `Worker ready on task queue "${running.settings.taskQueue}" with agents: ${Object.keys(config.agents).join(', ')}`,
  );
  if (server) console.log(`Temporal server: ${server.address}\nTemporal UI:     ${server.uiUrl}`);
  return running;
}

/** Resolves at SIGINT or SIGTERM. A second one ends the process at once, which loses nothing. */
export function stopRequested(): Promise<void> {
  return new Promise((resolve) => {
    let requested = false;
    const onSignal = () => {
      if (requested) process.exit(130);
      requested = true;
      resolve();
    };
    process.on('SIGINT', onSignal).on('SIGTERM', onSignal);
  });
}

export async function worker(options: WorkerOptions): Promise<void> {
  const stopping = stopRequested();
  const running = await startConfiguredWorker(options);
  await stopping;
  note('Finishing the running calls. Signal again to stop at once.');
  await running.stop();
  // The config may have opened pools or timers of its own.
  process.exit(0);
}
