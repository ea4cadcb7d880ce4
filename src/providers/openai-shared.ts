import { isRecord, type JsonSchema } from '../core/json.js';
import type { Media } from './content.js';
import { clientOptions, type Endpoint } from './endpoint.js';

export const OPENAI = {
  url: 'https://api.openai.com/v1',
  keyVariable: 'OPENAI_API_KEY',
  urlVariable: 'OPENAI_BASE_URL',
  sharedApi: true,
};

export async function openaiClient(endpoint: Endpoint, fetch: typeof globalThis.fetch) {
  const { OpenAI } = await import('openai');
  return new OpenAI({
    ...clientOptions(endpoint, fetch),
    baseURL: endpoint.url.href,
    adminAPIKey: null,
    ...(!endpoint.official && { organization: null, project: null }),
  });
}

export const urlOf = ({ source, mimeType }: Media): string =>
  source.type === 'url' ? source.url : `data:${mimeType};base64,${source.data}`;

export const outputFormat = (schema: JsonSchema) => ({
  name: 'output',
  schema,
  strict: schema.type === 'object' && isStrict(schema),
});

export const chatOutputFormat = (schema: JsonSchema) => ({ type: 'json_schema', json_schema: outputFormat(schema) });

const NOT_STRICT = ['oneOf', 'allOf', 'not', 'if', 'patternProperties', 'propertyNames', 'prefixItems', 'uniqueItems'];

/** Strict mode rejects a schema with an open object, an optional or untyped value, or one of the keywords above. */
function isStrict(schema: unknown): boolean {
  if (!isRecord(schema) || NOT_STRICT.some((keyword) => keyword in schema)) return false;
  const {
    type,
    properties = {},
    required = [],
    $defs = {},
    anyOf = [],
    items = [],
    $ref,
  } = schema as JsonSchema & {
    properties?: object;
    required?: string[];
    $defs?: object;
    anyOf?: unknown[];
  };
  if (!type && !$ref && !anyOf.length) return false;
  const closed =
    schema.additionalProperties === false && Object.keys(properties).every((key) => required.includes(key));
  if ([type].flat().includes('object') && !closed) return false;
  return [Object.values(properties), Object.values($defs), anyOf, items].flat().every(isStrict);
}
