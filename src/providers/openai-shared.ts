import type { OpenAI } from 'openai';
import { isRecord, type JsonSchema } from '../core/json.js';
import { RequestBody } from './body.js';
import type { Media } from './content.js';
import { clientOptions, type Endpoint } from './endpoint.js';
import { bodyOfReply, EventStreamDecoder, type FrameParser } from './event-stream.js';
import { type Decoder, type Exchange, startExchange } from './exchange.js';

export const OPENAI = {
  url: 'https://api.openai.com/v1',
  keyVariable: 'OPENAI_API_KEY',
  urlVariable: 'OPENAI_BASE_URL',
  sharedApi: true,
};

type Sdk = typeof import('openai');

/** Kept, because each `import()` resolves the name again. */
let loading: Promise<Sdk> | undefined;

function frameParser<WireEvent>({ APIError }: Sdk): FrameParser<WireEvent> {
  let isDone = false;
  return ({ data }) => {
    isDone ||= data.startsWith('[DONE]');
    if (isDone) return undefined;
    const event: unknown = JSON.parse(data);
    if (isRecord(event) && event.error) throw new APIError(undefined, event.error, undefined, undefined);
    return event as WireEvent;
  };
}

/** Sends a request to either of OpenAI's APIs. `create` calls the SDK's method for it. */
export async function askOpenai<WireEvent>(
  endpoint: Endpoint,
  request: { signal: AbortSignal; body: object; decoder: Decoder<WireEvent> },
  create: (client: OpenAI, body: object) => { asResponse(): Promise<Response> },
): Promise<Exchange> {
  const sdk = await (loading ??= import('openai'));
  const body = new RequestBody(request.body);
  const clientWith = (fetch: typeof globalThis.fetch) =>
    new sdk.OpenAI({
      ...clientOptions(endpoint, fetch),
      baseURL: endpoint.url.href,
      adminAPIKey: null,
      ...(!endpoint.official && { organization: null, project: null }),
    });
  return startExchange({
    source: endpoint,
    signal: request.signal,
    body,
    decoder: new EventStreamDecoder(frameParser<WireEvent>(sdk), request.decoder),
    open: (transport) => bodyOfReply(transport, (fetch) => create(clientWith(fetch), body.outline).asResponse()),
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
