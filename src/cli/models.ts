import { LonghaulError } from '../core/errors.js';
import type { Provider } from '../core/provider.js';
import { anthropic, codex, google, openai, openaiCompatible, type ProviderSettings } from '../providers/index.js';

const PROVIDERS = new Map<string, (options: ProviderSettings) => Provider>([
  ['anthropic', anthropic],
  ['openai', openai],
  ['google', google],
  ['codex', codex],
  ['openai-compatible', openaiCompatible],
]);

export interface ModelOptions {
  model?: string;
  baseUrl?: string;
}

/** Reads `provider/model`. The model's own id may hold more slashes. */
export function chooseModel({ model = process.env.LONGHAUL_MODEL, baseUrl }: ModelOptions): {
  provider: Provider;
  model: string;
} {
  const [name = '', ...rest] = model?.trim().split('/') ?? [];
  const create = PROVIDERS.get(name.toLowerCase().replace('openaicompatible', 'openai-compatible'));
  if (!create || !rest.join('')) {
    const problem = model ? `"${model}" is not provider/model.` : 'No model is set.';
    const fix = `Pass --model, such as --model anthropic/claude-sonnet-5-6. Providers: ${[...PROVIDERS.keys()].join(', ')}.`;
    throw new LonghaulError('INVALID_OPTION', `${problem} ${fix}`);
  }
  if (baseUrl !== undefined && !(/^https?:\/\//i.test(baseUrl) && URL.canParse(baseUrl))) {
    throw new LonghaulError('INVALID_OPTION', `--base-url must be an http:// or https:// URL, not "${baseUrl}".`);
  }
  return { provider: create({ baseURL: baseUrl, apiKey: process.env.LONGHAUL_API_KEY }), model: rest.join('/') };
}
