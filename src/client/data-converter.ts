import { createHash } from 'node:crypto';
import { fileURLToPath } from 'node:url';
import {
  ExternalStorage,
  StorageDriverClaim,
  type DataConverter,
  type Payload,
  type StorageDriver,
} from '@temporalio/common';
import { INLINE_MARK } from '../core/protocol.js';
import type { Keyring } from '../stores/encryption.js';
import { createPayloadCodec, fromJson, OFFLOAD_ABOVE_BYTES, toJson } from './payload-codec.js';

export const STORAGE_DRIVER = 'longhaul';

export interface BlobStore {
  putBlob(session: string, hash: string, data: string): Promise<void>;
  getBlob(session: string, hash: string): Promise<string | undefined>;
}

function serialise(payload: Payload): string {
  const { metadata, data } = toJson(payload);
  return JSON.stringify([Object.entries(metadata), data]);
}

export async function readBlob(
  blobs: BlobStore,
  { session = '', hash = '' }: Record<string, string>,
): Promise<Payload | undefined> {
  const blob = await blobs.getBlob(session, hash);
  if (!blob) return;
  const [entries, data] = JSON.parse(blob) as [[string, string][], string];
  return fromJson({ metadata: Object.fromEntries(entries), data });
}

/** A blob that is gone comes back undecodable, which the workflow can refuse. An error here would wedge it. */
const missingBlob = (): Payload => ({ metadata: { encoding: Buffer.from('missing from the Longhaul store') } });

/**
 * Encrypts payloads if there is a key, then sends large ones through the store, keyed by session and content, so that a
 * replay adds nothing. With a key, the content that is hashed is ciphertext.
 */
export function createDataConverter(blobs: BlobStore, keyring: Keyring, publicValues?: string[]): DataConverter {
  const driver: StorageDriver = {
    name: STORAGE_DRIVER,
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
        claims.map((claim) =>
          limiter.permit(claim, async () => (await readBlob(blobs, claim.claimData)) ?? missingBlob()),
        ),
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
  return {
    externalStorage,
    // Needed without a key too, so that an encrypted payload is not taken for a damaged one.
    payloadCodecs: [createPayloadCodec(keyring, publicValues)],
    ...(keyring.activeId && { failureConverterPath: fileURLToPath(new URL('failure-converter.cjs', import.meta.url)) }),
  };
}
