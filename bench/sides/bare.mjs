// The floor: Temporal's round trips, on Longhaul's SDK and worker, with no store, no stream and no conversation.
import { request } from 'node:http';
import { json } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { LeanWorker } from '../../dist/runtime/lean-worker.js';
import { Client, Connection } from '../../node_modules/@temporalio/client/lib/index.js';
import { DefaultLogger, NativeConnection, Runtime } from '../../node_modules/@temporalio/worker/lib/index.js';
import { address, baseURL, read, serve, taskQueue, TUNING } from './serve.mjs';

async function ask(task) {
  const body = JSON.stringify({ messages: [{ role: 'user', content: JSON.stringify(task) }], tools: ['read'] });
  const response = await new Promise((resolve) => request(baseURL, { method: 'POST' }, resolve).end(body));
  return (await json(response)).choices[0].message.tool_calls?.[0].function;
}

Runtime.install({ logger: new DefaultLogger('ERROR') });
const worker = await LeanWorker.create({
  ...TUNING.worker,
  connection: await NativeConnection.connect({ address, ...TUNING.connection }),
  taskQueue,
  activities: { ask, read },
  workflowsPath: fileURLToPath(new URL('bare-workflow.mjs', import.meta.url)),
});
void worker.run();

const client = new Client({ connection: await Connection.connect({ address }) });
serve((task) => client.workflow.execute('agent', { workflowId: task.id, taskQueue, args: [task] }));
