// Adapts the forms of a tool's schema that APIs refuse. A call is still checked against the original, by its tool.
import { canonicalJson, isRecord, type JsonSchema } from '../../core/json.js';
import type { Capabilities } from '../capabilities.js';
import { hasType, mapSchema, moveToDescription, propertiesOf, requiredOf } from './walk.js';

export interface AdaptedSchema {
  schema: JsonSchema;
  /** What the model is no longer told as exactly as before. */
  changes: string[];
}

const REFUSED_AT_ROOT = ['$ref', 'allOf', 'anyOf', 'oneOf', 'not', 'enum', 'const', 'if', 'then', 'else'];

/** The properties that a schema allows, each with its possible schemas, and those that it always requires. */
interface Shape {
  properties: Map<string, unknown[]>;
  required: unknown[];
}

function resolveReference(root: JsonSchema, reference: unknown): unknown {
  if (typeof reference !== 'string' || !reference.startsWith('#/')) return undefined;
  let target: unknown = root;
  for (const segment of reference.slice(2).split('/')) {
    const key = segment.replaceAll('~1', '/').replaceAll('~0', '~');
    target =
      typeof target === 'object' && target && Object.hasOwn(target, key) ? (target as JsonSchema)[key] : undefined;
  }
  return target;
}

const listOf = (value: unknown): unknown[] => (Array.isArray(value) ? value : []);

function distinct(values: unknown[]): unknown[] {
  return [...new Map(values.map((value) => [canonicalJson(value), value])).values()];
}

/** `known` holds each schema that was met, so that references may repeat or form a cycle. */
function shapeOf(schema: unknown, root: JsonSchema, known: Map<unknown, Shape>): Shape {
  const shape: Shape = { properties: new Map(), required: [] };
  if (!isRecord(schema)) return shape;
  if (known.has(schema)) return known.get(schema)!;
  known.set(schema, shape);

  const shapesOf = (schemas: unknown[]) => schemas.map((part) => shapeOf(part, root, known));
  const parts = shapesOf([resolveReference(root, schema.$ref), ...listOf(schema.allOf)]);
  const unions = [schema.anyOf, schema.oneOf].map((choices) => shapesOf(listOf(choices)));
  const conditionals = shapesOf([schema.then, schema.else]);

  for (const { properties } of [...parts, ...unions.flat(), ...conditionals]) {
    for (const [name, schemas] of properties) {
      shape.properties.set(name, distinct([...(shape.properties.get(name) ?? []), ...schemas]));
    }
  }
  // A schema's own properties hold in every choice, which can only narrow them.
  for (const [name, property] of Object.entries(propertiesOf(schema))) shape.properties.set(name, [property]);

  const requiredByEveryChoice = unions.flatMap(([first, ...others]) =>
    (first?.required ?? []).filter((name) => others.every(({ required }) => required.includes(name))),
  );
  const requiredByParts = parts.flatMap(({ required }) => required);
  shape.required = distinct([...requiredOf(schema), ...requiredByParts, ...requiredByEveryChoice]);
  return shape;
}

/** One object with the properties of all the choices. The description keeps the rule of which go together. */
function mergeRoot(root: JsonSchema, keywords: string[]): JsonSchema {
  const { properties, required } = shapeOf(root, root, new Map());
  const entries = [...properties].map(([name, anyOf]) => [name, anyOf.length > 1 ? { anyOf } : anyOf[0]]);
  const merged: JsonSchema = { ...root, properties: Object.fromEntries(entries), required };
  for (const keyword of keywords) moveToDescription(merged, keyword);
  // A reference into a choice would now lead nowhere.
  return mapSchema(merged, (copy) => {
    const isLost = resolveReference(root, copy.$ref) && !resolveReference(merged, copy.$ref);
    if (isLost) moveToDescription(copy, '$ref');
  });
}

/** Rewrites what older drafts allowed, and says what was left unsaid. Returns whether any rule was loosened. */
function modernise(schema: JsonSchema): boolean {
  if (hasType(schema, 'array')) schema.items ??= {};
  for (const [exclusive, bound] of [
    ['exclusiveMinimum', 'minimum'],
    ['exclusiveMaximum', 'maximum'],
  ] as const) {
    if (typeof schema[exclusive] !== 'boolean') continue;
    if (schema[exclusive] && bound in schema) schema[exclusive] = schema[bound];
    else delete schema[exclusive];
  }
  if (typeof schema.required === 'boolean') moveToDescription(schema, 'required');
  const { items } = schema;
  if (!Array.isArray(items)) return false;
  moveToDescription(schema, 'items');
  schema.items = items.length ? { anyOf: distinct(items) } : {};
  delete schema.additionalItems;
  return true;
}

function adapt(original: JsonSchema, { rootUnions, patterns }: Capabilities): AdaptedSchema {
  const changes = new Set<string>();
  let schema = mapSchema(original, (copy) => {
    if (modernise(copy)) changes.add('a tuple is sent as a list');
    if (patterns !== 'none' || typeof copy.pattern !== 'string') return;
    moveToDescription(copy, 'pattern');
    changes.add('its patterns are only described');
  });
  const refused = rootUnions ? [] : REFUSED_AT_ROOT.filter((keyword) => keyword in schema);
  if (refused.length) {
    schema = mergeRoot(schema, refused);
    changes.add(`the ${refused.join(' and ')} at its root is merged into one object`);
  }
  return {
    schema: Object.freeze({ ...schema, type: 'object', properties: propertiesOf(schema) }),
    changes: [...changes],
  };
}

// A tool keeps its schema object from one step to the next.
const adapted = new WeakMap<JsonSchema, Map<string, AdaptedSchema>>();

export function adaptToolSchema(schema: JsonSchema, accepts: Capabilities): AdaptedSchema {
  const variant = `${accepts.rootUnions} ${accepts.patterns}`;
  const variants = adapted.get(schema) ?? new Map<string, AdaptedSchema>();
  if (!variants.has(variant)) adapted.set(schema, variants.set(variant, adapt(schema, accepts)));
  return variants.get(variant)!;
}
