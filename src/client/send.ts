import { z } from 'zod';
import { toMilliseconds, type Duration } from '../core/duration.js';
import { LonghaulError } from '../core/errors.js';
import { isRecord } from '../core/json.js';
import type { MessageMetadata, UserContent } from '../core/messages.js';
import { refuseUnknownOptions } from '../core/options.js';
import type { SendRequest } from '../core/protocol.js';
import type { RequestOptions } from '../core/provider.js';
import { pickRequestOptions, REQUEST_OPTION_NAMES } from '../core/requests.js';
import { Instruct } from './instruct.js';
import type { AgentErrorResult, AgentResult } from './results.js';

export interface SendOptions extends RequestOptions {
  /** The same id again, however much later, yields the stored result, or retries a failure that had an outside cause. */
  id?: string;
  /** Counted from the moment that Temporal has the send, whether or not a worker is up. */
  timeout?: Duration;
  /** Stays on the user message and its turn. No model sees it. */
  metadata?: MessageMetadata;
  /** Cancels the send. */
  signal?: AbortSignal;
}

export type Sendable = UserContent | Instruct<z.ZodType | undefined>;

/** `further` names the options that the caller takes beside those of every send. */
export function checkSendOptions<Options extends SendOptions>(
  options: Options,
  further: (keyof Options & string)[] = [],
): void {
  if (isRecord(options) && options.schema) {
    throw new LonghaulError(
      'INVALID_OPTION',
      'send(): "schema" is not an option. Send new Instruct({ prompt, schema }).',
    );
  }
  refuseUnknownOptions('send()', options, ['id', 'timeout', 'metadata', 'signal', ...REQUEST_OPTION_NAMES, ...further]);
}

export function toSendRequest(message: Sendable, options: SendOptions): SendRequest {
  checkSendOptions(options);
  const rendered = message instanceof Instruct ? message.render() : { message };
  const timeout = options.timeout === undefined ? undefined : toMilliseconds(options.timeout, '"timeout"');
  const { id, metadata } = options;
  return { ...rendered, ...(metadata && { metadata }), id, timeout, options: pickRequestOptions(options) };
}

type Result = AgentResult<unknown> | AgentErrorResult;

/** The worker checked the answer against JSON Schema. Refinements and transforms exist only in the caller's zod schema. */
export async function applySchema(result: Result, schema: z.ZodType | undefined): Promise<Result> {
  if (!schema || !result.ok || result.stopReason === 'refusal') return result;
  const parsed = await schema.safeParseAsync(result.response);
  if (parsed.success) return { ...result, response: parsed.data };
  const { turn, usage, stopReason, replayed } = result;
  const [code, message] = ['invalid_output', z.prettifyError(parsed.error)];
  return {
    ok: false,
    error: { kind: 'parse', code, message, error: { type: code, message } },
    turn,
    usage,
    stopReason,
    ...(replayed && { replayed }),
  };
}
