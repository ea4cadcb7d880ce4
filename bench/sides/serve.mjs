export const { TEMPORAL_ADDRESS: address, LONGHAUL_TASK_QUEUE: taskQueue, BENCH_MODEL: baseURL } = process.env;

/** What Longhaul sets for a server on loopback, where the SDK's defaults differ. */
export const TUNING = {
  connection: { grpcCompression: { codec: 'none' } },
  worker: {
    maxConcurrentActivityTaskPolls: 32,
    maxConcurrentWorkflowTaskPolls: 32,
    maxConcurrentWorkflowTaskExecutions: 64,
  },
};

export const read = async ({ line }) => `${line}`.padEnd(4096, ' data');

/** Answers the benchmark's calls. Each side's process holds its worker, and starts its own runs. */
export function serve(run) {
  process.on('message', async ({ key, task }) =>
    process.send({
      key,
      ...(await run(task).then(
        () => ({}),
        (error) => ({ error: `${error.cause?.message ?? error.message}` }),
      )),
    }),
  );
  process.on('disconnect', () => process.exit());
  process.send({ key: 'ready' });
}
