export type Json = string | number | boolean | null | Json[] | { [key: string]: Json };
export type JsonSchema = Record<string, unknown>;
export type MaybePromise<T> = T | Promise<T>;

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** JSON with sorted keys, so that equal data gives equal text whichever language wrote it. */
export function canonicalJson(value: unknown): string {
  return JSON.stringify(value ?? null, (_key, item: unknown) =>
    isRecord(item) ? Object.fromEntries(Object.entries(item).sort(([a], [b]) => (a < b ? -1 : 1))) : item,
  );
}

// In the workflow's sandbox, each read of a global is slow.
const { imul } = Math;

/** A short digest that tells accidental differences apart. Not cryptographic: the workflow sandbox has no crypto. */
export function fingerprint(value: unknown): string {
  const text = canonicalJson(value);
  let low = 0x811c9dc5;
  let high = text.length;
  for (let i = 0; i < text.length; i++) {
    low = imul(low ^ text.charCodeAt(i), 0x01000193);
    high = imul(high ^ low, 0x85ebca6b) ^ (high >>> 13);
  }
  return `${(high >>> 0).toString(36)}-${(low >>> 0).toString(36)}`;
}
