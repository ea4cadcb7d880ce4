export { anthropic } from './anthropic/provider.js';
export { openaiCompatible } from './chat/provider.js';
export { codex, type CodexSettings } from './codex/provider.js';
export type { ProviderSettings } from './endpoint.js';
export { google, type GoogleSettings, type VertexSettings } from './google/provider.js';
export type { ModelChoice, Price, Prices } from './prices.js';
export { openai } from './responses/provider.js';
