import { Readable } from 'node:stream';
import { types } from 'node:util';
import { messageOf } from '../core/errors.js';

/** A generator may never end. */
const MAX_ITEMS = 4_000_000;

const className = (value: object): string => value.constructor?.name || 'object';
const prototypeOf = (value: object) => Object.getPrototypeOf(value) as object | null;

/** JSON that keeps the content which `JSON.stringify` would drop, or write as `{}` or `null`. */
export function resultToJson(result: unknown): string {
  if (typeof result === 'function') throw new TypeError('it is a function. Call it in the tool.');
  // One stand-in for each object, so that JSON still notices a cycle that passes through it.
  const standIns = new Map<object, unknown>();
  function replace(key: string, value: unknown): unknown {
    if (typeof value === 'bigint' || typeof value === 'symbol') return value.toString();
    if (typeof value === 'number') return Number.isFinite(value) ? value : String(value);
    if (typeof value === 'function') return `[function ${value.name}]`;
    if (typeof value !== 'object' || value === null || Array.isArray(value)) return value;
    try {
      const content = standIns.get(value) ?? contentOf(value);
      if (content !== value) standIns.set(value, content);
      return content;
    } catch (cause) {
      throw new TypeError(`${key ? `its ${JSON.stringify(key)}` : 'it'} cannot be read: ${messageOf(cause)}`, {
        cause,
      });
    }
  }
  return JSON.stringify(result, replace) ?? '';
}

/** What to write in place of an object. Throws if its content cannot be had at once. */
function contentOf(value: object): unknown {
  if ('then' in value && typeof value.then === 'function')
    throw new TypeError('it is a Promise. Await it in the tool.');
  const prototype = prototypeOf(value);
  if (!prototype || !prototypeOf(prototype) || types.isBoxedPrimitive(value)) return value;

  if (types.isNativeError(value) || value instanceof Error) return errorFields(value);
  if (types.isMap(value)) return mapContent(value);
  if (types.isSet(value) || types.isTypedArray(value)) return itemsOf(value);
  if (types.isAnyArrayBuffer(value)) return itemsOf(new Uint8Array(value));
  if (types.isDataView(value)) return itemsOf(new Uint8Array(value.buffer, value.byteOffset, value.byteLength));
  if (types.isRegExp(value)) return String(value);
  if (types.isWeakMap(value) || types.isWeakSet(value)) throw new TypeError(`a ${className(value)} cannot be listed.`);

  const hasFields = Object.keys(value).length > 0;
  // A page of an API's results can often be iterated too, but it holds its data in fields.
  const isStream = value instanceof Readable || (Symbol.asyncIterator in value && !hasFields);
  if (isStream || value instanceof Response || value instanceof Blob) {
    const kind = types.isGeneratorObject(value) ? 'generator' : className(value);
    throw new TypeError(`it is a ${kind}. Read its content in the tool.`);
  }
  if (hasFields) return value;
  return Symbol.iterator in value ? itemsOf(value as Iterable<unknown>) : publicFace(value);
}

function errorFields(error: Error): object {
  const errors: unknown = error instanceof AggregateError ? error.errors : undefined;
  // The stack is left out: it is long, and names this machine's files.
  return Object.assign({ name: error.name, message: error.message, cause: error.cause, errors }, error);
}

function mapContent(map: Map<unknown, unknown>): object {
  const hasTextKeys = [...map.keys()].every((key) => typeof key === 'string');
  return hasTextKeys ? Object.fromEntries(map as Map<string, unknown>) : itemsOf(map);
}

function itemsOf(iterable: Iterable<unknown>): unknown[] {
  const items: unknown[] = [];
  for (const item of iterable) {
    if (items.push(item) > MAX_ITEMS) throw new TypeError(`it has more than ${MAX_ITEMS} items.`);
  }
  return items;
}

/** An instance that keeps its state in private fields shows it through its getters, or its own `toString`. */
function publicFace(instance: { toString(): string }): unknown {
  const getters: string[] = [];
  for (let level = prototypeOf(instance); level && prototypeOf(level); level = prototypeOf(level)) {
    const members = Object.entries(Object.getOwnPropertyDescriptors(level));
    getters.push(...members.filter(([, member]) => 'get' in member).map(([name]) => name));
  }
  if (getters.length) return Object.fromEntries(getters.map((name) => [name, Reflect.get(instance, name)]));
  const text = instance.toString();
  return text.startsWith('[object ') ? `[${className(instance)} with no public fields]` : text;
}
