const cleanUps: (() => Promise<unknown>)[] = [];

export const beforeExit = (cleanUp: () => Promise<unknown>): void => void cleanUps.push(cleanUp);

export async function exit(): Promise<never> {
  for (const cleanUp of cleanUps.reverse()) await cleanUp().catch(() => {});
  await Promise.all(
    [process.stdout, process.stderr].map((stream) => new Promise((flushed) => stream.write('', flushed))),
  );
  process.exit();
}
