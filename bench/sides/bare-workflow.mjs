import { proxyActivities, proxyLocalActivities } from '../../node_modules/@temporalio/workflow/lib/index.js';

/** An ordinary activity ends the workflow task, which lets signals in and commits the local results so far. */
const ORDINARY_EVERY = 16;

const options = { startToCloseTimeout: '30s' };
const [ordinary, local] = [proxyActivities(options), proxyLocalActivities(options)];

export async function agent(task) {
  for (let request = 1; ; request++) {
    const call = await (request % ORDINARY_EVERY ? local : ordinary).ask(task);
    if (!call) return;
    await local.callTool(task.id, call);
  }
}
