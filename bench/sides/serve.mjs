// What every side's process shares: its settings, its tool, and its line to the benchmark.
export const {
  BENCH_MODEL: baseURL,
  TEMPORAL_ADDRESS: address,
  TEMPORAL_NAMESPACE: namespace,
  LONGHAUL_TASK_QUEUE: taskQueue,
  LONGHAUL_STORE: store,
} = process.env;

/** What Longhaul sets for a server on loopback, where the SDK's defaults differ. */
export const TUNING = {
  connection: { grpcCompression: { codec: 'none' } },
  worker: {
    maxConcurrentActivityTaskPolls: 32,
    maxConcurrentWorkflowTaskPolls: 32,
    maxConcurrentWorkflowTaskExecutions: 64,
  },
};

export const RESULT_BYTES = 4096;
export const read = async ({ line }) => `${line}`.padEnd(RESULT_BYTES, ' data');

/** Answers the benchmark's calls of `methods`. Each side's process holds its worker, and starts its own runs. */
export function serve(methods) {
  process.on('message', async ({ key, method, input }) => {
    try {
      process.send({ key, value: await methods[method](input) });
    } catch (error) {
      process.send({ key, error: `${error.cause?.message ?? error.message}` });
    }
  });
  process.on('disconnect', () => process.exit());
  process.send('ready');
}
