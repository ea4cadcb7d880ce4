import { createServer, type AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import type { ServerRecord } from '../../client/discovery.js';
import type { WaitOptions } from '../../platform/file-lock.js';

export const LOOPBACK = '127.0.0.1';
const ANY_PORT = 0;
const RELEASE_WAIT_MS = 300;

export interface Ports {
  grpc: number;
  ui: number;
}

/** A crashed server's ports, so that its clients just reconnect; else those of the `temporal` command; else any. */
export async function preferredPorts(previous: ServerRecord | undefined, wait: WaitOptions): Promise<Ports> {
  if (previous) await letGo(previous, wait);
  const crashed = previous && previous.state !== 'stopped' ? [previous] : [];
  return {
    grpc: await firstFree(...crashed.map(({ address }) => portOf(address)), 7233),
    ui: await firstFree(...crashed.map(({ uiUrl }) => portOf(uiUrl)), 8233),
  };
}

/** A killed process keeps its ports for a moment after it has vanished. */
async function letGo({ address, stoppedAt = Infinity }: ServerRecord, wait: WaitOptions): Promise<void> {
  const deadline = Math.min(stoppedAt, Date.now()) + RELEASE_WAIT_MS;
  while (Date.now() < deadline && !(await probe(portOf(address)))) await sleep(20, undefined, wait);
}

export async function anyPorts(): Promise<Ports> {
  return { grpc: await firstFree(), ui: await firstFree() };
}

const portOf = (address: string) => Number(address.split(':').at(-1));

async function firstFree(...preferred: number[]): Promise<number> {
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
