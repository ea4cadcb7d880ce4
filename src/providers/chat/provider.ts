import type { ChatCompletionCreateParamsStreaming } from 'openai/resources/chat/completions';
import type { Provider } from '../../core/provider.js';
import { clientOptions, endpointOf, type ProviderSettings } from '../endpoint.js';
import { exchange } from '../exchange.js';
import { ChatDecoder, type Chunk } from './decoder.js';
import { NAME, requestBody } from './request.js';

const VENDOR = {
  url: 'https://api.openai.com/v1',
  keyVariable: 'OPENAI_API_KEY',
  urlVariable: 'OPENAI_BASE_URL',
  sharedApi: true,
};

/**
 * Any server that speaks Chat Completions. The settings default to `OPENAI_API_KEY` and `OPENAI_BASE_URL`, but a
 * `baseURL` other than OpenAI's gets only the `apiKey` that is passed with it.
 */
export function openaiCompatible(settings: ProviderSettings = {}): Provider {
  const resolve = endpointOf(settings, VENDOR);
  return {
    name: NAME,
    async *stream(request) {
      const endpoint = resolve();
      const { OpenAI } = await import('openai');
      const body = requestBody(request, endpoint) as ChatCompletionCreateParamsStreaming;
      yield* exchange(endpoint, request.signal, new ChatDecoder(endpoint), async ({ fetch, signal }) => {
        const client = new OpenAI({
          ...clientOptions(endpoint, fetch),
          baseURL: endpoint.url.href,
          adminAPIKey: null,
          ...(!endpoint.official && { organization: null, project: null }),
        });
        return (await client.chat.completions.create(body, { signal })) as AsyncIterable<Chunk>;
      });
    },
  };
}
