import { createHash } from 'node:crypto';
import {
  ExternalStorage,
  StorageDriverClaim,
  type DataConverter,
  type Payload,
  type StorageDriver,
} from '@temporalio/common';
import { INLINE_MARK } from '../core/protocol.js';

/** Small enough that a full batch of tool results stays under gRPC's limit for one workflow task. */
const OFFLOAD_ABOVE_BYTES = 32 * 1024;

export interface BlobStore {
  putBlob(session: string, hash: string, data: string): Promise<void>;
  getBlob(session: string, hash: string): Promise<string | undefined>;
}

const toBase64 = (bytes: Uint8Array | null | undefined) => Buffer.from(bytes ?? []).toString('base64');
const fromBase64 = (text: string) => Buffer.from(text, 'base64');

function serialise({ metadata, data }: Payload): string {
  const entries = Object.entries(metadata ?? {}).map(([key, value]) => [key, toBase64(value)]);
  return JSON.stringify([entries, toBase64(data)]);
}

/** A blob that is gone comes back undecodable, which the workflow can refuse. An error here would wedge it. */
function deserialise(blob: string | undefined): Payload {
  if (!blob) return { metadata: { encoding: Buffer.from('missing from the Longhaul store') } };
  const [entries, data] = JSON.parse(blob) as [[string, string][], string];
  return {
    metadata: Object.fromEntries(entries.map(([key, value]) => [key, fromBase64(value)])),
    data: fromBase64(data),
  };
}

/** Sends large payloads through the store, keyed by session and content, so that a replay adds nothing. */
export function createDataConverter(blobs: BlobStore): DataConverter {
  const driver: StorageDriver = {
    name: 'longhaul',
    type: 'longhaul.store',
    store: ({ target, limiter }, payloads) =>
      Promise.all(
        payloads.map((payload) =>
          limiter.permit(payload, async () => {
            const session = target?.id ?? '';
            const blob = serialise(payload);
            const hash = createHash('sha256').update(blob).digest('hex');
            await blobs.putBlob(session, hash, blob);
            return new StorageDriverClaim({ session, hash });
          }),
        ),
      ),
    retrieve: ({ limiter }, claims) =>
      Promise.all(
        claims.map((claim) => {
          const { session = '', hash = '' } = claim.claimData;
          return limiter.permit(claim, async () => deserialise(await blobs.getBlob(session, hash)));
        }),
      ),
  };
  const externalStorage = new ExternalStorage({
    drivers: [driver],
    driverSelector(_context, { metadata, data }) {
      const isInline = !!metadata?.[INLINE_MARK];
      // Temporal's CLI prints a payload as base64 if it has metadata that it does not know.
      delete metadata?.[INLINE_MARK];
      return isInline || (data?.length ?? 0) <= OFFLOAD_ABOVE_BYTES ? null : driver;
    },
    payloadSizeThreshold: 0,
  });
  return { externalStorage };
}
