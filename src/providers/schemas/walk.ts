import { isRecord, type JsonSchema } from '../../core/json.js';

/** Keywords whose value is a schema or a list of them, and those whose value maps names to schemas. */
const NESTED = ['items', 'prefixItems', 'additionalItems', 'additionalProperties', 'anyOf', 'oneOf', 'allOf', 'not'];
const NAMED = ['properties', 'patternProperties', '$defs', 'definitions'];

/** Copies a schema, passing it and each schema inside it through `change`, which may alter the copy that it gets. */
export function mapSchema(schema: JsonSchema, change: (copy: JsonSchema) => void): JsonSchema {
  const mapValue = (value: unknown): unknown => {
    if (Array.isArray(value)) return value.map(mapValue);
    return isRecord(value) ? mapSchema(value, change) : value;
  };
  const copy = { ...schema };
  for (const keyword of NESTED) if (keyword in copy) copy[keyword] = mapValue(copy[keyword]);
  for (const keyword of NAMED) {
    const named = copy[keyword];
    if (!isRecord(named)) continue;
    copy[keyword] = Object.fromEntries(Object.entries(named).map(([name, value]) => [name, mapValue(value)]));
  }
  change(copy);
  return copy;
}

/** Takes a rule out of the schema and tells it to the model in the description. */
export function moveToDescription(schema: JsonSchema, keyword: string): void {
  const rule = `${keyword}: ${JSON.stringify(schema[keyword])}`;
  schema.description = typeof schema.description === 'string' ? `${schema.description}\n${rule}` : rule;
  delete schema[keyword];
}

export const hasType = (schema: JsonSchema, type: string): boolean => [schema.type].flat().includes(type);
export const propertiesOf = ({ properties }: JsonSchema): JsonSchema => (isRecord(properties) ? properties : {});
export const requiredOf = ({ required }: JsonSchema): unknown[] => (Array.isArray(required) ? required : []);
