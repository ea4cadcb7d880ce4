import type { GoogleGenAI } from '@google/genai';
import { refuseUnknownOptions } from '../../core/options.js';
import type { Provider } from '../../core/provider.js';
import { keepSecret } from '../../core/secrets.js';
import { outboundFetch } from '../../platform/http.js';
import { endpointOf, PROVIDER_SETTINGS, type ProviderSettings } from '../endpoint.js';
import { exchange } from '../exchange.js';
import type { FailureSource } from '../failures.js';
import type { FittedRequest } from '../fit.js';
import { streamFitted } from '../pipeline.js';
import { GeminiDecoder, type Chunk } from './decoder.js';
import { failOnUnframed, googleFailure } from './failures.js';
import { NAME, requestBody } from './request.js';

export interface VertexSettings {
  /** `GOOGLE_CLOUD_PROJECT` */
  project?: string;
  /** `GOOGLE_CLOUD_LOCATION`, or `global`. */
  location?: string;
  /** Options for google-auth-library, such as `{ keyFile }`. The default is Application Default Credentials. */
  auth?: object;
}

export interface GoogleSettings extends ProviderSettings {
  /** Uses Vertex AI, as does `GOOGLE_GENAI_USE_VERTEXAI=true`. */
  vertex?: boolean | VertexSettings;
}

const VENDOR = {
  url: 'https://generativelanguage.googleapis.com',
  keyVariable: 'GEMINI_API_KEY',
  urlVariable: 'GOOGLE_GEMINI_BASE_URL',
};

/** The SDK adds the version itself. */
const withoutVersion = (url?: string) => url?.replace(/(\/v1(beta1?)?)?\/*$/, '');

/** Left alone, the login library has proxy rules of its own, which send even loopback to the proxy. */
function withOurFetch(auth: { clientOptions?: object } = {}) {
  const transporterOptions = { fetchImplementation: outboundFetch };
  return { ...auth, clientOptions: { transporterOptions, ...auth.clientOptions } };
}

/** Gemini, on the Developer API or Vertex AI. The key defaults to `GEMINI_API_KEY` or `GOOGLE_API_KEY`. */
export function google(settings: GoogleSettings = {}): Provider {
  refuseUnknownOptions('google()', settings, [...PROVIDER_SETTINGS, 'vertex']);
  const { vertex = /^(true|1)$/i.test(process.env.GOOGLE_GENAI_USE_VERTEXAI ?? '') } = settings;
  if (typeof vertex !== 'boolean') refuseUnknownOptions('google({ vertex })', vertex, ['project', 'location', 'auth']);
  const keyVariable = !process.env.GEMINI_API_KEY && process.env.GOOGLE_API_KEY ? 'GOOGLE_API_KEY' : VENDOR.keyVariable;
  const resolve = endpointOf(settings, { ...VENDOR, keyVariable });
  /** Kept, because it holds the access token. */
  let vertexClient: GoogleGenAI | undefined;

  async function connect(): Promise<GoogleGenAI> {
    const { GoogleGenAI } = await import('@google/genai');
    if (!vertex) {
      const { apiKey = 'none', url } = resolve();
      // With no key at all, the SDK would go looking for cloud credentials.
      return new GoogleGenAI({
        vertexai: false,
        apiKey,
        apiVersion: 'v1beta',
        httpOptions: { baseUrl: withoutVersion(url.href) },
      });
    }
    const { project, location, auth } = vertex === true ? ({} as VertexSettings) : vertex;
    const httpOptions = settings.baseURL ? { baseUrl: withoutVersion(settings.baseURL) } : undefined;
    return (vertexClient ??= new GoogleGenAI({
      vertexai: true,
      apiKey: settings.apiKey,
      project,
      location,
      googleAuthOptions: withOurFetch(auth),
      httpOptions,
    }));
  }

  async function* send(request: FittedRequest) {
    const named = vertex
      ? { label: 'Vertex AI', keySetting: 'the project and the Google Cloud credentials' }
      : resolve();
    const source: FailureSource = { ...named, readError: googleFailure };
    // The whole body goes as `extraBody`, because the SDK's own mapping drops parts that it does not know.
    const extraBody = JSON.parse(JSON.stringify(requestBody(request, !!vertex))) as Record<string, unknown>;
    yield* exchange(source, request.signal, new GeminiDecoder(source), async (transport) => {
      const fetch: typeof transport.fetch = (url, init) => {
        keepSecret(new Headers(init?.headers).get('authorization')?.replace(/^Bearer /, ''));
        return transport.fetch(url, init).then(failOnUnframed);
      };
      const config = { abortSignal: transport.signal, httpOptions: { fetch, extraBody } };
      const { models } = await connect();
      return (await models.generateContentStream({
        model: request.model,
        contents: '-',
        config,
      })) as AsyncIterable<Chunk>;
    });
  }

  return {
    name: NAME,
    telemetryName: vertex ? 'gcp.vertex_ai' : 'gcp.gemini',
    vendor: NAME,
    stream: (request) => streamFitted(request, { api: 'gemini', host: 'google' }, send),
  };
}
