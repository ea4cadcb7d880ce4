export interface PartialArgument {
  jsonPath?: string;
  stringValue?: string;
  numberValue?: number;
  boolValue?: boolean;
}

const SEGMENT = /\.([^.[]+)|\[(\d+)\]|\[(['"])(.*?)\3\]/g;

/** Vertex streams a call's arguments as values at JSON paths. A string may come in pieces. */
export function addArgument(
  root: Record<string, unknown>,
  { jsonPath = '', stringValue, numberValue, boolValue }: PartialArgument,
): void {
  const keys = [...jsonPath.matchAll(SEGMENT)].map(([, name, index, , quoted]) => name ?? quoted ?? Number(index));
  let holder = root;
  for (const [depth, key] of keys.entries()) {
    if (Array.isArray(holder) && !(typeof key === 'number' && key <= holder.length)) return;
    const before = Object.hasOwn(holder, key) ? holder[key] : undefined;
    const leaf =
      stringValue === undefined
        ? (numberValue ?? boolValue ?? null)
        : (typeof before === 'string' ? before : '') + stringValue;
    const branch = typeof before === 'object' && before ? before : typeof keys[depth + 1] === 'number' ? [] : {};
    const value = depth === keys.length - 1 ? leaf : branch;
    // Defined and not assigned, since the model chooses the keys and one may be `__proto__`.
    Object.defineProperty(holder, key, { value, enumerable: true, writable: true, configurable: true });
    holder = branch as Record<string, unknown>;
  }
}
