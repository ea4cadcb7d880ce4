import type { HostedAgent } from '../activities/context.js';
import type { RuntimeOptions } from '../client/settings.js';
import {
  DEFAULT_CONTEXT_WINDOW,
  estimateContext,
  type CompactionConfig,
  type ContextUsage,
} from '../core/compaction.js';
import { toMilliseconds, type Duration } from '../core/duration.js';
import { LonghaulError } from '../core/errors.js';
import type { Message } from '../core/messages.js';
import type { Provider, ProviderTool, RequestOptions, ToolSpec } from '../core/provider.js';
import { pickRequestOptions, requestOptionsProblem } from '../core/requests.js';
import { specOf, type Tool } from '../tools/tool.js';

export interface AgentConfig extends RequestOptions {
  provider: Provider;
  model: string;
  /** Names the session. A program that uses the same id again carries on where the last one was. */
  sessionId?: string;
  system?: string;
  name?: string;
  tools?: Tool[];
  providerTools?: ProviderTool[];
  /** Model replies in one turn. The default is 200; `Infinity` is allowed. */
  maxSteps?: number;
  retry?: {
    /** Requests for one step. By default a step keeps trying for an hour. */
    maxAttempts?: number;
    /** How long a stream may be silent before it is retried. The default starts at 2 minutes and grows. */
    stallTimeout?: Duration;
  };
  /** The model's window in tokens, which decides when to compact. */
  contextWindow?: number;
  runtime?: RuntimeOptions;
}

const DEFAULT_MAX_STEPS = 200;

function check(valid: unknown, problem: string): void {
  if (!valid) throw new LonghaulError('INVALID_OPTION', `Invalid agent: ${problem}.`);
}

function checkCount(value: number | undefined, name: string): void {
  const valid = value === undefined || value === Infinity || (Number.isInteger(value) && value > 0);
  check(valid, `"${name}" must be a positive integer`);
}

/** A checked configuration, in the form that activities use. */
export class ConfiguredAgent implements HostedAgent {
  readonly provider: Provider;
  readonly model: string;
  readonly requestOptions: RequestOptions;
  readonly providerTools: readonly ProviderTool[];
  readonly maxSteps: number;
  readonly maxAttempts?: number;
  readonly stallTimeout?: number;
  system?: string;
  compaction?: CompactionConfig;
  readonly #tools = new Map<string, Tool>();
  readonly #contextWindow: number;

  constructor(config: AgentConfig) {
    const { provider, model, maxSteps, contextWindow, retry = {} } = config;
    check(
      typeof provider?.stream === 'function',
      '"provider" must be an object with a stream() method, such as anthropic()',
    );
    check(typeof model === 'string' && model, '"model" must be the id of a model');
    checkCount(maxSteps, 'maxSteps');
    checkCount(contextWindow, 'contextWindow');
    checkCount(retry.maxAttempts, 'retry.maxAttempts');
    this.requestOptions = pickRequestOptions(config);
    const problem = requestOptionsProblem(this.requestOptions);
    check(!problem, problem!);
    for (const tool of config.tools ?? []) {
      check(!this.#tools.has(specOf(tool).name), `two tools are named "${tool.name}"`);
      this.#tools.set(tool.name, tool);
    }
    this.provider = provider;
    this.model = model;
    this.system = config.system;
    this.providerTools = config.providerTools ?? [];
    this.maxSteps = maxSteps ?? DEFAULT_MAX_STEPS;
    this.maxAttempts = retry.maxAttempts;
    this.stallTimeout =
      retry.stallTimeout === undefined ? undefined : toMilliseconds(retry.stallTimeout, 'retry.stallTimeout');
    this.#contextWindow = contextWindow ?? DEFAULT_CONTEXT_WINDOW;
  }

  async toolSpecs(): Promise<ToolSpec[]> {
    return [...this.#tools.values()].map(specOf);
  }

  async findTool(name: string): Promise<Tool | undefined> {
    return this.#tools.get(name);
  }

  context(messages: readonly Message[]): ContextUsage {
    const { system, providerTools } = this;
    const tools = [...this.#tools.values()].map(specOf);
    return estimateContext({ system, tools, mcpTools: [], providerTools, messages, limit: this.#contextWindow });
  }
}
