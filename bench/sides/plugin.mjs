// A worker for one of Temporal's own agent plugins.
import { fileURLToPath } from 'node:url';
import { Client, Connection } from '@temporalio/client';
import { DefaultLogger, NativeConnection, Runtime, Worker } from '@temporalio/worker';
import { address, baseURL, namespace, read, serve, taskQueue, TUNING } from './serve.mjs';

const PLUGINS = {
  async 'ai-sdk'() {
    const [{ AiSdkPlugin }, { createOpenAI }] = await Promise.all([
      import('@temporalio/ai-sdk'),
      import('@ai-sdk/openai'),
    ]);
    const openai = createOpenAI({ baseURL, apiKey: 'none' });
    return new AiSdkPlugin({ modelProvider: { specificationVersion: 'v4', languageModel: (id) => openai.chat(id) } });
  },
  async 'openai-agents'() {
    const [{ OpenAIAgentsPlugin }, { OpenAIProvider }] = await Promise.all([
      import('@temporalio/openai-agents'),
      import('@openai/agents-openai'),
    ]);
    // By default it prints every span, which would slow it down.
    (await import('@openai/agents-core')).setTraceProcessors([]);
    const modelProvider = new OpenAIProvider({ baseURL, apiKey: 'none', useResponses: false });
    return new OpenAIAgentsPlugin({
      modelProvider,
      modelParams: { startToCloseTimeout: '10m', streamingTopic: 'events', streamingBatchInterval: '100ms' },
    });
  },
};

const name = process.argv[2];
Runtime.install({ logger: new DefaultLogger('ERROR') });
const plugins = [await PLUGINS[name]()];
const output = { publicPath: '', chunkLoading: false, asyncChunks: false };
const tuning = taskQueue === 'tuned' ? TUNING : {};
const worker = await Worker.create({
  ...tuning.worker,
  connection: await NativeConnection.connect({ address, ...tuning.connection }),
  namespace,
  taskQueue,
  plugins,
  activities: { read },
  workflowsPath: fileURLToPath(new URL(`${name}-workflow.mjs`, import.meta.url)),
  bundlerOptions: { webpackConfigHook: (config) => ({ ...config, output: { ...config.output, ...output } }) },
});
void worker.run();

const client = new Client({ connection: await Connection.connect({ address }), namespace, plugins });
serve({ run: (task) => client.workflow.execute('agent', { workflowId: task.id, taskQueue, args: [task] }) });
