import { LonghaulError } from '../core/errors.js';
import { anthropic, codex, google, openai, openaiCompatible, type ModelChoice } from '../providers/index.js';

const PROVIDERS = new Map([
  ['anthropic', { create: anthropic, keyVariable: 'ANTHROPIC_API_KEY' }],
  ['openai', { create: openai, keyVariable: 'OPENAI_API_KEY' }],
  ['openai-compatible', { create: openaiCompatible, keyVariable: 'OPENAI_API_KEY' }],
  ['google', { create: google, keyVariable: 'GEMINI_API_KEY' }],
  ['codex', { create: codex, keyVariable: '' }],
]);

export interface ModelOptions {
  model?: string;
  baseUrl?: string;
}

/** Reads `provider/model`. The model's own id may hold more slashes. */
export function parseModel({ model, baseUrl }: ModelOptions) {
  const [name = '', ...rest] = model?.trim().split('/') ?? [];
  const known = PROVIDERS.get(name.toLowerCase().replace('openaicompatible', 'openai-compatible'));
  if (!known || !rest.join('')) {
    const problem = model
      ? `"${model}" is not provider/model.`
      : 'No model is set, and there is no longhaul.config.ts for this session.';
    const fix = `Pass --model, such as --model anthropic/claude-sonnet-5-5. Providers: ${[...PROVIDERS.keys()].join(', ')}.`;
    throw new LonghaulError('INVALID_OPTION', `${problem} ${fix}`);
  }
  if (baseUrl !== undefined && !(/^https?:\/\//i.test(baseUrl) && URL.canParse(baseUrl))) {
    throw new LonghaulError('INVALID_OPTION', `--base-url must be an http:// or https:// URL, not "${baseUrl}".`);
  }
  return { ...known, model: rest.join('/') };
}

export function chooseModel(options: ModelOptions): ModelChoice {
  const { create, model } = parseModel(options);
  const baseURL = options.baseUrl;
  return { provider: create({ baseURL, apiKey: baseURL && process.env.LONGHAUL_API_KEY }), model };
}
