import { proxyActivities, proxyLocalActivities } from '../../node_modules/@temporalio/workflow/lib/index.js';

const options = { startToCloseTimeout: '30s' };
const { ask, read } = proxyActivities(options);
const tools = { read, readLocally: proxyLocalActivities(options).read };

export async function agent(task) {
  for (let call; (call = await ask(task));) await tools[call.name](JSON.parse(call.arguments));
}
