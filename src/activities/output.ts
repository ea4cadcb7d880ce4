import { createContext, Script } from 'node:vm';
import { _, Ajv, Name, type CodeKeywordDefinition, type ErrorObject, type Options, type ValidateFunction } from 'ajv';
import { Ajv2019 } from 'ajv/dist/2019.js';
import { Ajv2020 } from 'ajv/dist/2020.js';
import { LRUCache } from 'lru-cache';
import { messageOf } from '../core/errors.js';
import { isRecord, type Json, type JsonSchema } from '../core/json.js';
import { LIMITS } from '../core/limits.js';
import { sizeProblem } from '../core/requests.js';
import { oneLine } from '../core/text.js';

const MAX_SCHEMA_LENGTH = 128 * 1024;
const DEADLINE_MS = 2000;
const ERRORS_SHOWN = 5;

const DEFAULT_DRAFT = 'json-schema.org/draft/2020-12/schema';
const DRAFTS = new Map([
  [DEFAULT_DRAFT, Ajv2020],
  ['json-schema.org/draft/2019-09/schema', Ajv2019],
  ['json-schema.org/draft-07/schema', Ajv],
]);

/** JSON Schema asks for Unicode mode, but zod passes on patterns such as `\-` that are valid only outside it. */
function regExp(pattern: string, flags: string): RegExp {
  try {
    return new RegExp(pattern, flags);
  } catch {
    return new RegExp(pattern);
  }
}

const AJV_OPTIONS: Options = {
  strict: false,
  logger: false,
  validateFormats: false,
  ownProperties: true,
  multipleOfPrecision: 6,
  inlineRefs: false,
  // With the first error alone, Ajv nests its code once per property, and a wide schema overflows the stack.
  allErrors: true,
  code: { optimize: false, regExp: Object.assign(regExp, { code: 'regExp' }) },
};

const metaValidators = new Map<string, ValidateFunction>();
const validators = new LRUCache<string, ValidateFunction>({ max: 100 });
const runJob = new Script('job()');
let jobContext: { job?: () => unknown } | undefined;

/** A pattern that backtracks, or references that multiply, would hold the thread for ever. Only `vm` can interrupt it. */
function withinDeadline<T>(job: () => T): T {
  jobContext ??= createContext({});
  jobContext.job = job;
  try {
    return runJob.runInContext(jobContext, { timeout: DEADLINE_MS }) as T;
  } catch (error) {
    if (!isRecord(error) || error.code !== 'ERR_SCRIPT_EXECUTION_TIMEOUT') throw error;
    throw new Error(`it took over ${DEADLINE_MS} ms; simplify the schema's patterns and references`, { cause: error });
  } finally {
    jobContext.job = undefined;
  }
}

/** Ajv keeps every error, and under these keywords a small schema can make gigabytes of them before the deadline. */
function keepingFewErrors(ajv: Ajv): Ajv {
  const [count, list] = [new Name('errors'), new Name('vErrors')];
  for (const keyword of ['$ref', '$dynamicRef', '$recursiveRef', 'anyOf', 'oneOf', 'allOf', 'required']) {
    const definition = ajv.getKeyword(keyword) as CodeKeywordDefinition | false;
    if (!definition) continue;
    const generate = definition.code;
    definition.code = (context, type) => {
      const most = context.gen.const('most', _`${count} + ${ERRORS_SHOWN}`);
      generate(context, type);
      context.gen.if(_`${count} > ${most}`, _`${list}.length = ${count} = ${most};`);
    };
  }
  return ajv;
}

function describeErrors(errors: ErrorObject[] | null | undefined): string {
  const described = (errors ?? []).slice(0, ERRORS_SHOWN).map(({ instancePath, message, params }) => {
    const detail: unknown = params.additionalProperty ?? params.unevaluatedProperty ?? params.allowedValues;
    return oneLine(
      `${instancePath || 'the root'} ${message}${detail === undefined ? '' : `: ${JSON.stringify(detail)}`}`,
    );
  });
  return [...new Set(described)].join('; ');
}

function compile({ $schema = DEFAULT_DRAFT, ...schema }: JsonSchema): ValidateFunction {
  const draft = typeof $schema === 'string' ? $schema.replace(/^https?:\/\/|#$/g, '') : '';
  const Validator = DRAFTS.get(draft);
  if (!Validator) throw new Error('"$schema" must name draft 2020-12, 2019-09 or 07');
  if (schema.$async) throw new Error('"$async" is not JSON Schema');

  let isSchema = metaValidators.get(draft);
  if (!isSchema) {
    isSchema = new Validator(AJV_OPTIONS).getSchema('http://json-schema.org/schema')!;
    metaValidators.set(draft, isSchema);
  }
  return withinDeadline(() => {
    if (!isSchema(schema)) throw new Error(describeErrors(isSchema.errors));
    // One Ajv for each schema, so that no caller's "$id" is visible to another's "$ref".
    const ajv = new Validator({ ...AJV_OPTIONS, meta: false, validateSchema: false });
    const validate = keepingFewErrors(ajv).compile(schema as JsonSchema);
    // Finds a schema that refers to itself without end, before a model is paid to answer it.
    validate(null);
    return validate;
  });
}

function validatorOf(schema: JsonSchema): ValidateFunction {
  const key = JSON.stringify(schema);
  const validate = validators.get(key) ?? compile(JSON.parse(key) as JsonSchema);
  validators.set(key, validate);
  return validate;
}

/** Says why answers cannot be checked against this schema, or nothing if they can. Fetches nothing. */
export function schemaProblem(schema: JsonSchema): string | undefined {
  if (!isRecord(schema)) return 'the schema must be a JSON Schema object';
  const tooLarge = sizeProblem(schema, MAX_SCHEMA_LENGTH, 'the schema');
  if (tooLarge) return tooLarge;
  try {
    validatorOf(schema);
  } catch (error) {
    if (error instanceof RangeError) return 'the schema refers to itself without end';
    if (error instanceof Ajv.MissingRefError) {
      return `the schema refers to "${oneLine(error.missingRef)}", which it does not hold; put that under "$defs"`;
    }
    return `the schema is not valid: ${oneLine(messageOf(error), 600)}`;
  }
}

const NOT_NATIVE = ['$ref', '$dynamicRef', 'allOf', 'not', 'if', 'prefixItems', 'patternProperties', 'minProperties'];

/**
 * Native modes write only the properties that a schema names, so a record would come back empty, and they refuse
 * untyped and recursive values. Returns the schema with its objects closed, or nothing if it has such a part.
 */
function closed(schema: unknown): JsonSchema | undefined {
  if (!isRecord(schema) || NOT_NATIVE.some((keyword) => keyword in schema)) return undefined;
  const { $schema: _draft, $defs: _defs, definitions: _definitions, ...result } = schema;
  const types = [schema.type].flat();
  const union = ['anyOf', 'oneOf'].find((keyword) => Array.isArray(schema[keyword]));
  if (union) {
    const options = (schema[union] as unknown[]).map(closed);
    return !schema.type && options.every(Boolean) ? { ...result, [union]: options } : undefined;
  }
  if (types.includes('array') && !(result.items = closed(schema.items))) return undefined;
  if (types.includes('object')) {
    const { properties, additionalProperties, required = [] } = schema;
    if (!isRecord(properties) || additionalProperties) return undefined;
    if (!(required as string[]).every((name) => Object.hasOwn(properties, name))) return undefined;
    const entries = Object.entries(properties).map(([name, property]) => [name, closed(property)] as const);
    if (!entries.length || !entries.every(([, property]) => property)) return undefined;
    return { ...result, properties: Object.fromEntries(entries), additionalProperties: false };
  }
  return schema.type || schema.enum || 'const' in schema ? result : undefined;
}

/** A valid schema as a provider's native JSON mode takes it, or nothing if only the instruction can ask for it. */
export function nativeSchema(schema: JsonSchema): JsonSchema | undefined {
  return schema.type === 'object' ? closed(schema) : undefined;
}

function withoutFence(text: string): string {
  const [opening, fence] = /^(`{3,}|~{3,})(?:[\w-]*[ \t]*\r?\n|json)?/i.exec(text) ?? [];
  return opening && fence && text.endsWith(fence) ? text.slice(opening.length, -fence.length) : text;
}

const overflows = (value: unknown): boolean =>
  typeof value === 'object' && value !== null
    ? Object.values(value).some(overflows)
    : value === Infinity || value === -Infinity;

/** The JSON value of a model's answer, exactly as written, or why it is not a value of the schema. */
export function readOutput(text: string, schema: JsonSchema): { value: Json } | { problem: string } {
  const unusable = schemaProblem(schema);
  if (unusable) return { problem: unusable };
  let value: Json;
  try {
    value = JSON.parse(withoutFence(text.trim())) as Json;
  } catch (error) {
    return { problem: text.trim() ? `the answer is not JSON: ${oneLine(messageOf(error))}` : 'the answer is empty' };
  }
  const tooLarge = sizeProblem(value, LIMITS.message, 'the answer');
  if (tooLarge) return { problem: tooLarge };
  // Stored as JSON, it would come back as null.
  if (overflows(value)) return { problem: 'the answer holds a number too large to represent' };

  const validate = validatorOf(schema);
  try {
    if (withinDeadline(() => validate(value))) return { value };
    return { problem: `the answer does not match the schema: ${describeErrors(validate.errors)}` };
  } catch (error) {
    return { problem: `the answer could not be checked: ${oneLine(messageOf(error))}` };
  } finally {
    validate.errors = null;
  }
}
