import type { ResponseCreateParamsStreaming } from 'openai/resources/responses/responses';
import { refuseUnknownOptions } from '../../core/options.js';
import type { ModelRequest, Provider, StreamEvent } from '../../core/provider.js';
import { endpointOf, type Endpoint, PROVIDER_SETTINGS, type ProviderSettings } from '../endpoint.js';
import { exchange } from '../exchange.js';
import { OPENAI, openaiClient } from '../openai-shared.js';
import { compatibleProvider } from '../pipeline.js';
import { ResponsesDecoder, type WireEvent } from './decoder.js';
import { requestBody } from './request.js';

export function streamResponse(
  endpoint: Endpoint,
  request: ModelRequest,
  body: object,
  headers?: Record<string, string | undefined>,
): AsyncIterable<StreamEvent> {
  return exchange(endpoint, request.signal, new ResponsesDecoder(endpoint), async ({ fetch, signal }) => {
    const client = await openaiClient(endpoint, fetch);
    return (await client.responses.create(body as ResponseCreateParamsStreaming, {
      signal,
      headers,
    })) as AsyncIterable<WireEvent>;
  });
}

/** OpenAI, over the Responses API, storing nothing there. The settings default to `OPENAI_API_KEY` and `OPENAI_BASE_URL`. */
export function openai(settings: ProviderSettings = {}): Provider {
  refuseUnknownOptions('openai()', settings, PROVIDER_SETTINGS);
  const name = 'openai';
  return compatibleProvider({
    name,
    vendor: name,
    api: 'responses',
    resolve: endpointOf(settings, OPENAI),
    send: (request, endpoint) => streamResponse(endpoint, request, requestBody(request, name)),
  });
}
