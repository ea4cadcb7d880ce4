export { anthropic } from './anthropic/provider.js';
export { openaiCompatible } from './chat/provider.js';
export type { ProviderSettings } from './endpoint.js';
