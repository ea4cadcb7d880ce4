import { LonghaulClient } from '../client/connect.js';
import { NO_WORKFLOW, noWorkerReason } from '../client/inspector.js';
import { hasSearchAttributes, registerCommand } from '../client/search-attributes.js';
import { hasWaitingWork, hasWorker } from '../client/workers.js';
import { messageOf } from '../core/errors.js';
import { backgroundHosts } from './background.js';
import { projectConfig, projectRuntime } from './project.js';
import { plain } from './terminal.js';

const KEYS = ['ANTHROPIC_API_KEY', 'OPENAI_API_KEY', 'GEMINI_API_KEY', 'GOOGLE_API_KEY', 'LONGHAUL_API_KEY'];

const LISTED_STALLS = 10;

/** Each needs the ones before it. */
const CHECKS: Record<string, () => Promise<string>> = {
  Node: async () => process.version,
  Keys: async () => KEYS.filter((name) => process.env[name]).join(', ') || 'none set; put one in .env',
  async Config() {
    const config = await projectConfig();
    return config ? `agents: ${Object.keys(config.agents).join(', ')}` : 'none; "longhaul init" writes one';
  },
  async Store() {
    const runtime = await projectRuntime();
    const { id } = await runtime.store();
    return `${runtime.settings.store ? 'LONGHAUL_STORE' : runtime.settings.home}, id ${id}`;
  },
  async Temporal() {
    const runtime = await projectRuntime();
    await runtime.temporal();
    const { address, namespace } = runtime.settings;
    return address ? `${address}, namespace ${namespace}` : `embedded, at ${(await runtime.server())!.address}`;
  },
  async 'Search attributes'() {
    const runtime = await projectRuntime();
    if (await hasSearchAttributes(runtime)) return 'registered';
    return `missing, so the Temporal UI cannot filter by agent or state. Add them with:\n  ${registerCommand(runtime.settings.namespace)}`;
  },
  async Workers() {
    const runtime = await projectRuntime();
    const state = (await hasWorker(runtime)) ? 'running' : 'none';
    return `${state} on task queue "${runtime.settings.taskQueue}"; background hosts: ${backgroundHosts().length}`;
  },
  async Sessions() {
    const runtime = await projectRuntime();
    const client = new LonghaulClient(runtime);
    const sessions = await client.list({ limit: Infinity });
    // These may be another namespace's, and no work of theirs waits in this one.
    const elsewhere = sessions.filter(({ stalled }) => stalled?.reason === NO_WORKFLOW).length;
    const stalls = sessions.flatMap(({ sessionId, stalled }) =>
      stalled && stalled.reason !== NO_WORKFLOW ? `${sessionId}: ${stalled.reason}` : [],
    );
    if (stalls.length)
      throw new Error([`${stalls.length} cannot go on.`, ...stalls.slice(0, LISTED_STALLS)].join('\n  '));
    if (!(await hasWorker(runtime)) && (await hasWaitingWork(runtime)))
      throw new Error(`Work is waiting. ${noWorkerReason(undefined, runtime.settings.taskQueue)}`);
    const failed = sessions.filter(({ last }) => last?.status === 'failed').length;
    return [
      'no work is held up',
      ...(failed ? [`${failed} failed, which "longhaul sessions --failed" lists`] : []),
      ...(elsewhere ? [`${elsewhere} unfinished, with no workflow in this namespace`] : []),
    ].join('; ');
  },
};

export async function doctor(): Promise<void> {
  for (const [name, check] of Object.entries(CHECKS)) {
    try {
      console.log(plain(`✓ ${name}: ${await check()}`));
    } catch (error) {
      console.log(plain(`✗ ${name}: ${messageOf(error)}`));
      process.exitCode = 1;
      return;
    }
  }
}
