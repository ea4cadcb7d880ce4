import type { MessageCreateParamsStreaming, RawMessageStreamEvent } from '@anthropic-ai/sdk/resources/messages';
import { messageOf, ProviderError } from '../../core/errors.js';
import type { JsonSchema } from '../../core/json.js';
import { refuseUnknownOptions } from '../../core/options.js';
import type { Provider } from '../../core/provider.js';
import { RequestBody } from '../body.js';
import { clientOptions, type Endpoint, endpointOf, PROVIDER_SETTINGS, type ProviderSettings } from '../endpoint.js';
import { bodyOfReply, EventStreamDecoder, type FrameParser } from '../event-stream.js';
import { type Exchange, startExchange } from '../exchange.js';
import type { FittedRequest } from '../fit.js';
import { compatibleProvider } from '../pipeline.js';
import { markingThinking, withBoundThinking } from './binding.js';
import { MessagesDecoder } from './decoder.js';
import { NAME, requestBody } from './request.js';

const VENDOR = {
  url: 'https://api.anthropic.com',
  keyVariable: 'ANTHROPIC_API_KEY',
  urlVariable: 'ANTHROPIC_BASE_URL',
};

/** The API takes a subset of JSON Schema. The SDK moves the other constraints into descriptions. */
async function supportedSchema(schema: JsonSchema): Promise<JsonSchema> {
  const { transformJSONSchema } = await import('@anthropic-ai/sdk/lib/transform-json-schema');
  try {
    return transformJSONSchema(schema);
  } catch (error) {
    throw new ProviderError('invalid_request', `Anthropic cannot enforce the output schema: ${messageOf(error)}.`);
  }
}

type Sdk = typeof import('@anthropic-ai/sdk');

/** Kept, because each `import()` resolves the name again. */
let loading: Promise<Sdk> | undefined;

function jsonOrText(text: string): object {
  try {
    return JSON.parse(text) as object;
  } catch {
    return { message: text };
  }
}

function frameParser({ APIError }: Sdk): FrameParser<RawMessageStreamEvent> {
  return ({ event, data }) => {
    if (event === 'error') throw new APIError(undefined, jsonOrText(data), undefined, undefined);
    return event && event !== 'ping' && data ? (JSON.parse(data) as RawMessageStreamEvent) : undefined;
  };
}

async function send(request: FittedRequest, endpoint: Endpoint): Promise<Exchange> {
  const sdk = await (loading ??= import('@anthropic-ai/sdk'));
  const outputSchema = request.outputSchema && (await supportedSchema(request.outputSchema));
  const { messages, mark } = withBoundThinking(request);
  const body = new RequestBody(requestBody({ ...request, messages, outputSchema }));
  const decoder = markingThinking(new MessagesDecoder(endpoint), mark);
  const create = (fetch: typeof globalThis.fetch) => {
    const client = new sdk.Anthropic({
      ...clientOptions(endpoint, fetch),
      // The SDK adds the version itself.
      baseURL: endpoint.url.href.replace(/(\/v1)?\/*$/, ''),
      streamIdleTimeout: null,
      // Its span would count the tokens of ours again, and it would send the trace's context to the API.
      openTelemetry: false,
    });
    return client.messages.create(body.outline as MessageCreateParamsStreaming).asResponse();
  };
  return startExchange({
    source: endpoint,
    signal: request.signal,
    body,
    decoder: new EventStreamDecoder(frameParser(sdk), decoder),
    open: (transport) => bodyOfReply(transport, create),
  });
}

/** Claude, over the Messages API. The settings default to `ANTHROPIC_API_KEY` and `ANTHROPIC_BASE_URL`. */
export function anthropic(settings: ProviderSettings = {}): Provider {
  refuseUnknownOptions('anthropic()', settings, PROVIDER_SETTINGS);
  return compatibleProvider({ name: NAME, vendor: NAME, api: 'messages', resolve: endpointOf(settings, VENDOR), send });
}
