// The one table of what each model and host accepts. `fit.ts` fits a request to it, and the encoders read it.
import { LRUCache } from 'lru-cache';

export type Api = 'messages' | 'chat' | 'responses' | 'gemini';

export type SelfHosted = 'ollama' | 'llama.cpp' | 'vllm' | 'lm-studio';

const DOMAINS = [
  ['anthropic', /(^|\.)anthropic\.com$/],
  ['openai', /(^|\.)(openai\.com|openai\.azure\.com|chatgpt\.com)$/],
  ['google', /\.googleapis\.com$/],
  ['openrouter', /(^|\.)openrouter\.ai$/],
  ['deepseek', /(^|\.)deepseek\.com$/],
  ['groq', /(^|\.)groq\.com$/],
  ['mistral', /(^|\.)mistral\.ai$/],
  ['ollama-cloud', /(^|\.)ollama\.com$/],
  ['xai', /(^|\.)x\.ai$/],
] as const;

/** `codex` is the backend of a ChatGPT subscription. */
export type Host = (typeof DOMAINS)[number][0] | SelfHosted | 'codex' | 'unknown';

export const hostOf = ({ hostname }: URL): Host =>
  DOMAINS.find(([, domain]) => domain.test(hostname))?.[0] ?? 'unknown';

export type Effort = 'none' | 'minimal' | 'low' | 'medium' | 'high' | 'default';

export interface Capabilities {
  /** The efforts for `reasoning: true` and `false`, where there is one to send. `false` if the model never reasons. */
  reasoning: { on?: Effort; off?: Effort } | false;
  /** Whether the model reasons when the request does not say. */
  reasonsUnasked: boolean;
  reasonsBesideTools: boolean;
  /** How the request says it: as an effort, a number of tokens, `thinking.type` or a flag of the chat template. */
  reasoningForm: 'effort' | 'budget' | 'switch' | 'template';
  /** `maxOutputTokens` must be above this for the model to reason. */
  minReasoningTokens: number;
  /** When `temperature` and `topP` are taken. */
  sampling: 'always' | 'withoutReasoning' | 'never';
  temperatureWithTopP: boolean;
  maxTemperature: number;
  /** `false` if no limit may be sent. */
  maxOutputTokens: number | false;
  /** When a `toolChoice` may demand a call. */
  forcedTools: 'always' | 'withoutReasoning' | 'never';
  /** Whether `toolChoice` may name a tool, and whether it may be `none`. */
  namedToolChoice: boolean;
  noneToolChoice: boolean;
  /** Whether a tool's schema may have `anyOf`, `oneOf` or `allOf` at its root. */
  rootUnions: boolean;
  /** When an output schema is sent. A server that enforces it beside tools keeps the model from calling them. */
  outputSchema: 'always' | 'withoutTools' | 'never';
  maxOptionalProperties: number;
  /** Which regular expressions an output schema may hold. With `none`, a tool's schema may hold none either. */
  patterns: 'all' | 'withoutLookaround' | 'none';
  /** Whether nothing is cached unless Chat Completions messages are marked with `cache_control`. */
  needsCacheMarks: boolean;
  /** In tokens, for the models that the price catalogue lacks. */
  window?: number;
  /** Whether reasoning may arrive as text in `<think>` tags. */
  thinkTags: boolean;
  /** Whether a reply that the output limit has cut is reported as complete. */
  hidesOutputLimit: boolean;

  // How the request is written.
  tokenLimitField: 'max_tokens' | 'max_completion_tokens';
  /** Whether the Responses API takes the output schema only in the field of Chat Completions. */
  schemaInChatField: boolean;
  /** The call ids that are accepted. Nine letters and digits must be, as they replace any other id. */
  callId: RegExp;
  needsReplyAfterResults: boolean;
  needsReasoningBack: boolean;
  /** Whether to ask the Responses API for encrypted reasoning even if the request does not ask for reasoning. */
  encryptsReasoning: boolean;
  needsCallSignatures: boolean;
  takesStreamOptions: boolean;
}

/** A model that the table does not know gets its options as they were given. */
const DEFAULTS: Capabilities = {
  reasoning: { on: 'medium' },
  reasonsUnasked: false,
  reasonsBesideTools: true,
  reasoningForm: 'effort',
  minReasoningTokens: 0,
  sampling: 'always',
  temperatureWithTopP: true,
  maxTemperature: Infinity,
  maxOutputTokens: Infinity,
  forcedTools: 'always',
  namedToolChoice: true,
  noneToolChoice: true,
  rootUnions: false,
  outputSchema: 'withoutTools',
  maxOptionalProperties: Infinity,
  patterns: 'withoutLookaround',
  needsCacheMarks: false,
  thinkTags: true,
  hidesOutputLimit: false,
  tokenLimitField: 'max_tokens',
  schemaInChatField: false,
  callId: /^[\w-]{1,64}$/,
  needsReplyAfterResults: false,
  needsReasoningBack: false,
  encryptsReasoning: false,
  needsCallSignatures: false,
  takesStreamOptions: true,
};

/** `model` is matched against the plain name: see `plainName`. */
type Row = [where: { api?: Api; host?: Host | Host[]; model?: RegExp }, accepts: Partial<Capabilities>];

const CAN_STOP = { on: 'medium', off: 'none' } as const;
const downTo = (off: Effort) => ({ on: 'medium', off }) as const;

const GPT_REASONERS = /^(o\d|codex|gpt-[5-9])/;
const MISTRALS = /(mi[sx]|mini|magi|code|dev|pix|vox)s?tral/;
const SELF_HOSTED: Host[] = ['ollama', 'llama.cpp', 'vllm', 'lm-studio'];

/**
 * Every row that matches applies, and a later one wins. The first row of a family describes its newest models, so that
 * one that is newer than this table is treated like them.
 */
const TABLE: Row[] = [
  // APIs
  [{ api: 'messages' }, { reasoning: CAN_STOP, patterns: 'all' }],
  [{ api: 'chat' }, { callId: /^.{1,40}$/ }],
  [{ api: 'gemini' }, { reasoning: downTo('low'), outputSchema: 'always', callId: /./, needsCallSignatures: true }],
  [{ api: 'gemini' }, { rootUnions: true, patterns: 'all', thinkTags: false }],

  // Claude
  [{ model: /^claude/ }, { reasoning: downTo('low'), sampling: 'never', forcedTools: 'never', window: 1_000_000 }],
  [{ model: /^claude/ }, { maxOutputTokens: 128_000, maxOptionalProperties: 10, needsCacheMarks: true }],
  [{ model: /^claude/ }, { temperatureWithTopP: false, maxTemperature: 1 }],
  [{ model: /^claude/, api: 'messages' }, { outputSchema: 'always' }],
  // On this API, `minimal` is thinking between tools only.
  [{ model: /^claude-sonnet-5-5$/, api: 'messages' }, { reasoning: downTo('minimal') }],
  [{ model: /^claude-fable-5$/ }, { forcedTools: 'always' }],
  [{ model: /^claude-(\w+-4-[678]|(opus|sonnet)-5|haiku-5-5)$/ }, { reasoning: CAN_STOP, forcedTools: 'always' }],
  [{ model: /^claude-\w+-4-6$/ }, { sampling: 'withoutReasoning' }],
  [
    { model: /^claude-([34]|\w+-4(-[015])?$)/ },
    {
      reasoning: CAN_STOP,
      reasoningForm: 'budget',
      minReasoningTokens: 1024,
      sampling: 'withoutReasoning',
      forcedTools: 'withoutReasoning',
      maxOutputTokens: 64_000,
      window: 200_000,
    },
  ],
  [{ model: /^claude-opus-4(-[01])?$/ }, { maxOutputTokens: 32_000 }],
  [{ model: /^claude-(3|\w+-4(-0)?$)/ }, { outputSchema: 'never', temperatureWithTopP: true }],

  // GPT
  [{ model: /^(gpt-\d|o\d)/, api: 'responses' }, { outputSchema: 'always' }],
  [{ model: /^(chat)?gpt-[34]/ }, { reasoning: false }],
  [{ model: /^gpt-4o.*search/ }, { sampling: 'never' }],
  [{ model: GPT_REASONERS }, { reasoning: downTo('low'), reasonsUnasked: true, sampling: 'withoutReasoning' }],
  [{ model: GPT_REASONERS }, { tokenLimitField: 'max_completion_tokens', encryptsReasoning: true }],
  [{ model: /^gpt-[6-9]/ }, { window: 1_050_000 }],
  [{ model: /^gpt-5(-mini|-nano)?$/ }, { reasoning: downTo('minimal') }],
  [{ model: /^gpt-(5\.\d+(-(mini|nano|sol|luna|terra))?|6-(sol|luna)|6\.1-terra)$/ }, { reasoning: CAN_STOP }],
  [{ model: /^gpt-5\.[1-4](-mini|-nano)?$/ }, { reasonsUnasked: false }],
  [{ model: /^gpt-(5\.[4-9]|[6-9])/, api: 'chat' }, { reasonsBesideTools: false }],
  [{ model: /^gpt-[\d.]+-(pro|chat)/ }, { reasoning: downTo('medium'), reasonsBesideTools: true }],
  [{ model: /^gpt-5-pro/ }, { reasoning: { on: 'high', off: 'high' } }],
  [{ model: /^gpt-5-chat/ }, { reasoning: false, reasonsUnasked: false }],
  [{ model: /^gpt-oss/ }, { reasoning: downTo('low') }],

  // Gemini
  [{ model: /^gemini-/ }, { reasoning: downTo('low'), needsCallSignatures: true, window: 1_000_000 }],
  [{ model: /^gemini-(3(\.[1-6])?-flash|.*flash-lite)/ }, { reasoning: downTo('minimal') }],
  [{ model: /^gemini-[12]\b/ }, { reasoning: false, outputSchema: 'withoutTools', needsCallSignatures: false }],
  [{ model: /^gemini-2\.5/ }, { reasoning: CAN_STOP, reasoningForm: 'budget' }],
  [{ model: /^gemini-2\.5-pro/ }, { reasoning: downTo('minimal') }],
  [{ model: /^gemma-3/ }, { reasoning: false }],

  // Mistral's chat templates make these demands, whoever serves them.
  [{ model: MISTRALS, api: 'chat' }, { callId: /^[a-zA-Z0-9]{9}$/ }],
  [{ model: MISTRALS }, { needsReplyAfterResults: true, reasoning: false }],
  [{ host: 'mistral' }, { callId: /^[a-zA-Z0-9]{9}$/, needsReplyAfterResults: true, takesStreamOptions: false }],
  [{ host: 'mistral' }, { reasoning: { on: 'high', off: 'none' } }],
  [{ host: 'mistral', model: /tral|tiny/ }, { reasoning: false }],
  [
    { model: /^(magistral|labs-leanstral|mistral-(small|medium)-(latest|2[6-9]|3-5))/ },
    { reasoning: { on: 'high', off: 'none' } },
  ],

  // DeepSeek
  [{ model: /^deepseek-(chat|reasoner|flash|v3\.2|v[4-9])/ }, { needsReasoningBack: true, outputSchema: 'never' }],
  [{ host: 'deepseek' }, { needsReasoningBack: true, outputSchema: 'never', forcedTools: 'withoutReasoning' }],
  [{ host: 'deepseek' }, { reasoning: { on: 'high', off: 'none' }, reasoningForm: 'switch' }],
  [{ host: 'deepseek', model: /^deepseek-(reasoner|flash|v\d)/ }, { reasonsUnasked: true }],

  // Groq and xAI
  [{ host: 'groq' }, { reasoning: {}, outputSchema: 'never' }],
  [{ host: 'groq', model: /^(gpt-oss|kimi-k2|llama-4)/ }, { outputSchema: 'withoutTools' }],
  [{ host: 'groq', model: /^llama/ }, { reasoning: false }],
  [{ host: 'groq', model: /^gpt-oss/ }, { reasoning: downTo('low') }],
  [{ host: 'groq', model: /^qwen3/ }, { reasoning: { on: 'default', off: 'none' } }],
  [{ model: /^grok-4\.[5-9]/ }, { reasoning: downTo('low') }],
  [{ model: /^grok-4\.20/ }, { reasoning: {} }],
  [{ model: /^grok-.*non-reasoning/ }, { reasoning: false }],

  // Other hosts
  [{ host: ['anthropic', 'codex'] }, { thinkTags: false }],
  [
    { host: 'openai', model: /^(gpt-\d|o\d)/ },
    { thinkTags: false, outputSchema: 'always' },
  ],
  [{ host: 'openai' }, { tokenLimitField: 'max_completion_tokens' }],
  [{ host: 'codex' }, { sampling: 'never', maxOutputTokens: false, outputSchema: 'always' }],
  // OpenRouter translates a request into the API that each model needs.
  [{ host: 'openrouter' }, { reasonsBesideTools: true, tokenLimitField: 'max_tokens' }],
  [{ host: 'openrouter' }, { needsReasoningBack: false, needsCallSignatures: false }],
  [{ host: SELF_HOSTED }, { outputSchema: 'withoutTools', tokenLimitField: 'max_tokens', needsCacheMarks: false }],
  // Both turn a schema into a grammar. A pattern as common as `\d` crashes Ollama, and makes llama.cpp drop the grammar.
  [{ host: ['ollama', 'llama.cpp'] }, { patterns: 'none' }],
  [{ host: ['ollama', 'llama.cpp'], api: 'responses' }, { hidesOutputLimit: true }],
  [{ host: ['ollama', 'ollama-cloud'] }, { reasoning: CAN_STOP, forcedTools: 'never', noneToolChoice: false }],
  [{ host: 'llama.cpp' }, { namedToolChoice: false, schemaInChatField: true }],
  [
    { host: 'llama.cpp', api: 'chat' },
    { reasoning: CAN_STOP, reasoningForm: 'template' },
  ],
];

/** Without what gateways, clouds and snapshots add: `us.anthropic.claude-opus-4-5-20251101-v1:0` is `claude-opus-4-5`. */
function plainName(model: string): string {
  const name = model
    .toLowerCase()
    .replace(/^.*\//, '')
    .replace(/^ft:|^([a-z-]+\.)?(anthropic|openai)\./, '')
    .replace(/[:@[].*$/, '')
    .replace(/-\d{4}-?\d{2}-?\d{2}(-v\d)?$/, '');
  return name.startsWith('claude') ? name.replaceAll('.', '-').replace(/-(v\d|latest|thinking|fast)$/, '') : name;
}

interface Target {
  model: string;
  api?: Api;
  host?: Host;
}

function readTable(target: Target): Capabilities {
  const name = plainName(target.model);
  const capabilities = { ...DEFAULTS };
  for (const [{ api, host, model }, accepts] of TABLE) {
    const isForApi = !api || api === target.api;
    const isForHost = !host || [host].flat().some((named) => named === target.host);
    if (isForApi && isForHost && (!model || model.test(name))) Object.assign(capabilities, accepts);
  }
  return Object.freeze(capabilities);
}

const known = new LRUCache<string, Capabilities>({ max: 1000 });

export function capabilitiesOf(target: Target): Capabilities {
  const key = `${target.api} ${target.host} ${target.model}`;
  if (!known.has(key)) known.set(key, readTable(target));
  return known.get(key)!;
}
