import { messageOf } from '../../core/errors.js';
import type { ApiFailure } from '../failures.js';

interface GoogleError {
  code?: number;
  message?: string;
  status?: string;
  details?: { retryDelay?: string; reason?: string; violations?: { quotaId?: string }[] }[];
}

const CANCELLED_BY_SERVER = 499;

/** The SDK's errors hold the API's JSON in their message. A login that fails never reaches the API. */
export function googleFailure(thrown: unknown): ApiFailure | undefined {
  const text = messageOf(thrown);
  const { name, status: thrownStatus } = thrown as { name?: string; status?: number };
  if (name !== 'ApiError') {
    return /credentials|invalid_(grant|client)|Authentication is not set up/i.test(text)
      ? { status: 401, message: text }
      : undefined;
  }
  let error: GoogleError = {};
  try {
    error = ([JSON.parse(text.slice(text.search(/[{[]/)))].flat()[0] as { error?: GoogleError }).error ?? {};
  } catch {}
  const { details = [], message = text, code: status = thrownStatus ?? 500 } = error;
  // A daily quota still advertises a delay of seconds.
  const isDaily = details.some(({ violations = [] }) => violations.some(({ quotaId = '' }) => /PerDay/i.test(quotaId)));
  const isBadKey =
    details.some(({ reason }) => reason === 'API_KEY_INVALID') || /API key (not valid|expired)/.test(message);
  const delay = details.find(({ retryDelay }) => retryDelay)?.retryDelay;
  return {
    status: status === CANCELLED_BY_SERVER ? 500 : isBadKey ? 401 : status,
    code: isDaily ? 'insufficient_quota' : error.status,
    message,
    retryAfterMs: delay ? Math.ceil(parseFloat(delay) * 1000) : undefined,
  };
}

/** Google can end a stream with an error outside any frame. The SDK misses one that arrives in pieces. */
export async function* failOnUnframed(body: AsyncIterable<Uint8Array>, onBytes: () => void): AsyncIterable<Uint8Array> {
  const decoder = new TextDecoder();
  let last = '\n';
  let unframed = '';
  for await (const bytes of body) {
    onBytes();
    const text = last + decoder.decode(bytes, { stream: true });
    const start = unframed ? 0 : text.search(/\n[{[]/);
    if (start >= 0) unframed += text.slice(start + 1);
    else yield bytes;
    last = text.slice(-1);
  }
  if (unframed) throw Object.assign(new Error(unframed), { name: 'ApiError' });
}
