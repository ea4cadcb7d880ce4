import type { MessageCreateParamsStreaming } from '@anthropic-ai/sdk/resources/messages';
import { messageOf, ProviderError } from '../../core/errors.js';
import type { JsonSchema } from '../../core/json.js';
import { refuseUnknownOptions } from '../../core/options.js';
import type { Provider, StreamEvent } from '../../core/provider.js';
import { clientOptions, type Endpoint, endpointOf, PROVIDER_SETTINGS, type ProviderSettings } from '../endpoint.js';
import { exchange } from '../exchange.js';
import type { FittedRequest } from '../fit.js';
import { compatibleProvider } from '../pipeline.js';
import { markThinking, withBoundThinking } from './binding.js';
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

async function* send(request: FittedRequest, endpoint: Endpoint): AsyncGenerator<StreamEvent> {
  const { Anthropic } = await import('@anthropic-ai/sdk');
  const outputSchema = request.outputSchema && (await supportedSchema(request.outputSchema));
  const { messages, mark } = withBoundThinking(request);
  const body = requestBody({ ...request, messages, outputSchema }) as MessageCreateParamsStreaming;
  const events = exchange(endpoint, request.signal, new MessagesDecoder(endpoint), ({ fetch, signal }) => {
    const client = new Anthropic({
      ...clientOptions(endpoint, fetch),
      // The SDK adds the version itself.
      baseURL: endpoint.url.href.replace(/(\/v1)?\/*$/, ''),
      streamIdleTimeout: null,
      // Its span would count the tokens of ours again, and it would send the trace's context to the API.
      openTelemetry: false,
    });
    return client.messages.create(body, { signal });
  });
  for await (const event of events) yield markThinking(event, mark);
}

/** Claude, over the Messages API. The settings default to `ANTHROPIC_API_KEY` and `ANTHROPIC_BASE_URL`. */
export function anthropic(settings: ProviderSettings = {}): Provider {
  refuseUnknownOptions('anthropic()', settings, PROVIDER_SETTINGS);
  return compatibleProvider({ name: NAME, vendor: NAME, api: 'messages', resolve: endpointOf(settings, VENDOR), send });
}
