import { messageOf } from './errors.js';
import { isRecord, type Json } from './json.js';
import { idProblem, LIMITS } from './limits.js';
import { isBlank, isUserContent } from './messages.js';
import { unknownOptionProblem } from './options.js';
import type { Decision, ReplyTarget, SendRequest } from './protocol.js';
import type { RequestOptions } from './provider.js';

type Rule = [accepts: (value: unknown) => boolean, expected: string];

const isString = (value: unknown) => typeof value === 'string';
const isPositive = (value: unknown) => Number.isFinite(value) && (value as number) > 0;
const BOOLEAN: Rule = [(value) => typeof value === 'boolean', 'true or false'];
const NUMBER: Rule = [Number.isFinite, 'a number'];
const OBJECT: Rule = [isRecord, 'an object'];

const OPTION_RULES: Record<keyof RequestOptions, Rule> = {
  reasoning: BOOLEAN,
  maxOutputTokens: [(value) => Number.isInteger(value) && isPositive(value), 'a positive integer'],
  temperature: NUMBER,
  topP: NUMBER,
  stop: [(value) => [value].flat().every(isString), 'a string or a list of strings'],
  toolChoice: [
    (value) =>
      ['auto', 'none', 'required'].includes(value as string) ||
      (isRecord(value) && value.type === 'tool' && isString(value.name)),
    '"auto", "none", "required" or { type: "tool", name }',
  ],
  parallelToolCalls: BOOLEAN,
  providerOptions: OBJECT,
};

export function isReplyTarget(value: unknown): value is ReplyTarget {
  return isRecord(value) && !idProblem(value.workflowId) && !idProblem(value.signal);
}

const SEND_RULES: Record<Exclude<keyof SendRequest, 'id'>, Rule> = {
  message: [isUserContent, 'a string or a list of text and file parts'],
  schema: [isRecord, 'a JSON Schema object'],
  metadata: OBJECT,
  options: OBJECT,
  timeout: [(value) => isPositive(value) && (value as number) < 1e12, 'a positive number of milliseconds'],
  replyTo: [isReplyTarget, '{ workflowId, signal }'],
  seal: [isString, 'a string'],
  signature: [isString, 'a string'],
  traceparent: [(value) => isString(value) && value.length < 200, 'a W3C traceparent'],
};

/** The fields of `source` that have a rule. Null counts as absent, as many languages write it so. */
function pick(source: object, rules: Record<string, Rule>): Record<string, unknown> {
  const entries = Object.keys(rules).map((key) => [key, (source as Record<string, unknown>)[key]] as const);
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined && value !== null));
}

function brokenRule(fields: Record<string, unknown>, rules: Record<string, Rule>): string | undefined {
  const unknown = unknownOptionProblem(fields, Object.keys(rules));
  if (unknown) return unknown;
  for (const [key, value] of Object.entries(pick(fields, rules))) {
    const [accepts, expected] = rules[key]!;
    if (!accepts(value)) return `"${key}" must be ${expected}`;
  }
}

export const REQUEST_OPTION_NAMES = Object.keys(OPTION_RULES) as (keyof RequestOptions)[];
export const SEND_FIELDS = ['id', ...Object.keys(SEND_RULES)] as (keyof SendRequest)[];
export const DECISION_FIELDS: (keyof Decision)[] = ['approved', 'reason', 'input'];

export const pickRequestOptions = (source: object): RequestOptions => pick(source, OPTION_RULES);
export const requestOptionsProblem = (options: object): string | undefined => brokenRule({ ...options }, OPTION_RULES);

/** Checks a send from any source. Returns its known fields, or the reason to refuse it. */
export function parseSend(input: unknown): SendRequest | string {
  const given = typeof input === 'string' ? { message: input } : input;
  if (!isRecord(given)) return 'a send must be a string or an object with a "message"';
  const fields = pick(given, SEND_RULES);
  const id = given.id ?? undefined;
  const problem =
    (fields.message === undefined && '"message" is missing') ||
    (id !== undefined && idProblem(id) && `"id" ${idProblem(id)}`) ||
    brokenRule(fields, SEND_RULES) ||
    requestOptionsProblem(fields.options ?? {}) ||
    sizeProblem(fields.metadata, LIMITS.message, '"metadata"') ||
    sizeProblem(fields, LIMITS.message, 'the message');
  if (problem) return problem;
  const send = { ...fields, id } as SendRequest;
  if (send.options) send.options = pickRequestOptions(send.options);
  return isBlank(send.message) ? 'the message is empty' : send;
}

/** Says why a value is too large, too deep or otherwise unfit to be kept as JSON. */
export function sizeProblem(value: unknown, limit: number, name: string): string | undefined {
  if (exceedsDepth(value, LIMITS.nesting)) return `${name} is circular or nested more than ${LIMITS.nesting} deep`;
  try {
    const size = JSON.stringify(value)?.length ?? 0;
    return size > limit ? `${name} has ${size} characters, above the limit of ${limit}` : undefined;
  } catch (error) {
    return `${name} cannot be written as JSON (${messageOf(error)})`;
  }
}

export function exceedsDepth(value: unknown, depth: number): boolean {
  if (typeof value !== 'object' || value === null) return false;
  return depth === 0 || Object.values(value).some((item) => exceedsDepth(item, depth - 1));
}

/** The parts of a send that would make the worker or the provider act on a caller's word. */
export interface GuardedParts {
  files: Json[];
  providerOptions?: Record<string, unknown>;
}

export function guardedPartsOf({ message, options }: SendRequest): GuardedParts | undefined {
  const sources =
    typeof message === 'string' ? [] : message.flatMap((part) => (part.type === 'file' ? part.file.source : []));
  const files = sources.filter((source) => source.type === 'url' || source.type === 'ref');
  const providerOptions = options?.providerOptions;
  return files.length || providerOptions ? { files, providerOptions } : undefined;
}

export function parseDecision({ approved, reason, input }: Record<string, unknown>): Decision | string {
  if (typeof approved !== 'boolean') return '"approved" must be true or false';
  if (typeof (reason ?? '') !== 'string') return '"reason" must be a string';
  if (!isRecord(input ?? {})) return '"input" must be an object';
  const problem = sizeProblem([input, reason], LIMITS.message, '"input"');
  return problem ?? ({ approved, reason: reason ?? undefined, input: input ?? undefined } as Decision);
}
