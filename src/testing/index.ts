export { startModelServer } from './model-server/server.js';
export type { ModelServer, ModelServerOptions, RecordedRequest } from './model-server/server.js';
export type {
  Script,
  ScriptedError,
  ScriptedReply,
  ScriptedResponse,
  ScriptedToolCall,
  ScriptRequest,
} from './script.js';
export { scriptedProvider, type ScriptedProvider, type ScriptedProviderOptions } from './scripted.js';
export { contextStoreContract } from './context-store-contract.js';
