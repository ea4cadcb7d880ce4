import {
  DefaultFailureConverter,
  defaultPayloadConverter,
  encodingKeys,
  type Payload,
  type PayloadConverter,
} from '@temporalio/common';
import { ENCRYPTION_FLAG, INLINE_MARK } from '../core/protocol.js';

/** Stands in for a payload that cannot be decoded. Throwing would wedge the workflow before any handler runs. */
export const UNDECODABLE = Symbol('undecodable');

const inlineValues = new WeakSet<object>();

/** Marks an answer for an outside caller, so that it is not offloaded to the store. */
export function inline<T extends object>(value: T): T {
  inlineValues.add(value);
  return value;
}

/** With encryption on, a failure's message and stack trace travel in a payload. Replay does not compare failures. */
export const failureConverter = new DefaultFailureConverter({
  encodeCommonAttributes: Reflect.get(globalThis, ENCRYPTION_FLAG) === true,
});

export const payloadConverter: PayloadConverter = {
  toPayload(value: unknown): Payload {
    const payload = defaultPayloadConverter.toPayload(value);
    if (!inlineValues.has(value as object)) return payload;
    return { ...payload, metadata: { ...payload.metadata, [INLINE_MARK]: encodingKeys.METADATA_ENCODING_JSON } };
  },
  fromPayload<T>(payload: Payload): T {
    try {
      return defaultPayloadConverter.fromPayload(payload);
    } catch {
      return UNDECODABLE as T;
    }
  },
};
