import { createServer, type AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import type { ServerRecord } from '../../client/discovery.js';
import type { WaitOptions } from '../../platform/file-lock.js';

export const LOOPBACK = '127.0.0.1';
const ANY_PORT = 0;
const RELEASE_WAIT_MS = 300;

export interface Ports {
  grpc: number;
  ui?: number;
}

/** A crashed server's port, so that its clients just reconnect; else that of the `temporal` command; else any. */
export async function preferredPort(previous: ServerRecord | undefined, wait: WaitOptions): Promise<number> {
  if (previous) await letGo(previous, wait);
  const crashed = previous && previous.state !== 'stopped' ? [portOf(previous.address)] : [];
  return freePort(...crashed, 7233);
}

/** A killed process keeps its ports for a moment after it has vanished. */
async function letGo({ address, stoppedAt = Infinity }: ServerRecord, wait: WaitOptions): Promise<void> {
  const deadline = Math.min(stoppedAt, Date.now()) + RELEASE_WAIT_MS;
  while (Date.now() < deadline && !(await probe(portOf(address)))) await sleep(20, undefined, wait);
}

const portOf = (address: string) => Number(address.split(':').at(-1));

export async function freePort(...preferred: number[]): Promise<number> {
  for (const candidate of [...preferred, ANY_PORT]) {
    const port = await probe(candidate);
    if (port) return port;
  }
  throw new Error(`no port on ${LOOPBACK} can be opened`);
}

/** Binds rather than connects, so that whoever owns the port is left alone. */
export function probe(port: number): Promise<number | undefined> {
  return new Promise((resolve) => {
    const server = createServer((socket) => socket.destroy());
    server.once('error', () => resolve(undefined));
    server.listen({ host: LOOPBACK, port, exclusive: true }, () => {
      const bound = (server.address() as AddressInfo).port;
      server.close(() => resolve(bound));
    });
  });
}
