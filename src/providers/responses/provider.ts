import type { ResponseCreateParamsStreaming } from 'openai/resources/responses/responses';
import type { ModelRequest, Provider, StreamEvent } from '../../core/provider.js';
import { endpointOf, type Endpoint, type ProviderSettings } from '../endpoint.js';
import { exchange } from '../exchange.js';
import { OPENAI, openaiClient } from '../openai-shared.js';
import { stopAt } from '../stop-sequences.js';
import { ResponsesDecoder, type WireEvent } from './decoder.js';
import { requestBody } from './request.js';

export function streamResponse(
  endpoint: Endpoint,
  request: ModelRequest,
  body: object,
  headers?: Record<string, string | undefined>,
): AsyncIterable<StreamEvent> {
  const events = exchange(endpoint, request.signal, new ResponsesDecoder(endpoint), async ({ fetch, signal }) => {
    const client = await openaiClient(endpoint, fetch);
    return (await client.responses.create(body as ResponseCreateParamsStreaming, {
      signal,
      headers,
    })) as AsyncIterable<WireEvent>;
  });
  return stopAt(request.stop, events);
}

/** OpenAI, over the Responses API, storing nothing there. The settings default to `OPENAI_API_KEY` and `OPENAI_BASE_URL`. */
export function openai(settings: ProviderSettings = {}): Provider {
  const resolve = endpointOf(settings, OPENAI);
  const name = 'openai';
  return {
    name,
    vendor: name,
    async *stream(request) {
      yield* streamResponse(resolve(), request, requestBody(request, name));
    },
  };
}
