import { z } from 'zod';
import { LonghaulError, messageOf } from '../core/errors.js';
import { isRecord, type JsonSchema } from '../core/json.js';
import {
  isUserContent,
  type FileInfo,
  type FilePart,
  type MessageMetadata,
  type UserContent,
} from '../core/messages.js';
import { refuseUnknownOptions } from '../core/options.js';
import { oneLine } from '../core/text.js';

/** The type of `response` for an Instruct with this schema. */
export type ParsedSchema<Schema> = Schema extends z.ZodType ? z.output<Schema> : string;

export type InstructInputs = Record<string, unknown>;

export interface InstructOptions<Schema extends z.ZodType | undefined = undefined> {
  /** Text in which each `{{ name }}` stands for an input. */
  prompt: string;
  /** Makes the response a value of this schema. */
  schema?: Schema;
  /** Whether a variable without an input throws (`required`, the default) or stays as written. */
  vars?: 'required' | 'optional';
  metadata?: MessageMetadata;
}

export interface RenderedInstruct {
  message: UserContent;
  metadata?: MessageMetadata;
  schema?: JsonSchema;
}

export class InstructVariableError extends LonghaulError {
  override name = 'InstructVariableError';
  readonly missingVariables: string[];

  constructor(missingVariables: string[]) {
    const names = missingVariables.map((name) => `{{ ${name} }}`).join(', ');
    const advice = 'Supply each with withInputs(), or set vars: "optional" to send it as written.';
    super('INSTRUCT_VARIABLE', `The prompt has no input for ${names}. ${advice}`, { details: { missingVariables } });
    this.missingVariables = missingVariables;
  }
}

interface Section {
  title?: string;
  content: string;
}

const VARIABLE = /\{\{([\p{L}\p{M}\p{N}\s_$.-]+)\}\}/gu;

const invalid = (problem: string, cause?: unknown) =>
  new LonghaulError('INVALID_OPTION', `Instruct: ${problem}.`, { cause });

/** A prompt template with its inputs, its files and the schema of the answer. */
export class Instruct<Schema extends z.ZodType | undefined = undefined> {
  readonly prompt: string;
  readonly schema: Schema;
  readonly vars: 'required' | 'optional';
  readonly metadata?: MessageMetadata;
  #inputs = new Map<string, unknown>();
  #textFiles: Section[] = [];
  #contexts: Section[] = [];
  #fileParts: FilePart[] = [];

  constructor(options: InstructOptions<Schema>) {
    if (typeof options?.prompt !== 'string') throw invalid('"prompt" must be a string, as in new Instruct({ prompt })');
    refuseUnknownOptions('Instruct', options, ['prompt', 'schema', 'vars', 'metadata']);
    const { prompt, schema, vars = 'required', metadata } = options;
    if (vars !== 'required' && vars !== 'optional') throw invalid('"vars" must be "required" or "optional"');
    if (metadata !== undefined && !isRecord(metadata)) throw invalid('"metadata" must be an object');
    if (schema !== undefined && !(schema instanceof z.core.$ZodType)) {
      throw invalid('"schema" must be a zod 4 schema, such as z.object({ ... })');
    }
    this.prompt = prompt;
    this.schema = schema as Schema;
    this.vars = vars;
    this.metadata = metadata && { ...metadata };
  }

  clone(): Instruct<Schema> {
    const { prompt, schema, vars, metadata } = this;
    const copy = new Instruct<Schema>({ prompt, schema, vars, metadata });
    copy.#inputs = new Map(this.#inputs);
    copy.#textFiles = [...this.#textFiles];
    copy.#contexts = [...this.#contexts];
    copy.#fileParts = [...this.#fileParts];
    return copy;
  }

  /** A copy with one more input. */
  withInput(name: string, value: unknown): Instruct<Schema> {
    return this.clone().addInput(name, value);
  }

  /** A copy with these inputs over the present ones. */
  withInputs(inputs: InstructInputs): Instruct<Schema> {
    const copy = this.clone();
    for (const [name, value] of entriesOf(inputs)) copy.addInput(name, value);
    return copy;
  }

  addInput(name: string, value: unknown): this {
    this.#inputs.set(name, value);
    return this;
  }

  /** Replaces all inputs. */
  setInputs(inputs: InstructInputs): this {
    this.#inputs = new Map(entriesOf(inputs));
    return this;
  }

  /** A file given as text follows the prompt. Any other becomes a part of the message. */
  addFile(file: FileInfo, options: { name?: string } = {}): this {
    refuseUnknownOptions('addFile()', options, ['name']);
    if (!isUserContent([{ type: 'file', file }])) {
      throw invalid('addFile() needs { kind, name, mimeType, source }. For a path, pass await loadFile(path)');
    }
    const { source } = file;
    const name = options.name ?? file.name;
    if (file.kind === 'text' && source.type === 'text') this.#textFiles.push({ title: name, content: source.content });
    else this.#fileParts.push({ type: 'file', file: { ...file, name, source: { ...source } } });
    return this;
  }

  /** Adds text that follows the prompt as it is, with no variables filled. */
  addContext(content: string, options: { title?: string } = {}): this {
    refuseUnknownOptions('addContext()', options, ['title']);
    if (typeof content !== 'string') throw invalid('addContext() needs a string');
    this.#contexts.push({ title: options.title, content });
    return this;
  }

  /** What a send of this Instruct carries. Later changes to the Instruct do not reach it. */
  render(): RenderedInstruct {
    const sections = [...fenced('File', this.#textFiles), ...fenced('Context', this.#contexts)];
    const text = [this.#filledPrompt(), ...sections].filter(Boolean).join('\n\n');
    // Providers refuse a blank text part.
    const textParts = text.trim() ? [{ type: 'text' as const, text }] : [];
    return {
      message: this.#fileParts.length ? [...textParts, ...this.#fileParts] : text,
      ...(this.metadata && { metadata: { ...this.metadata } }),
      ...(this.schema && { schema: jsonSchemaOf(this.schema) }),
    };
  }

  #filledPrompt(): string {
    const missing = new Set<string>();
    const text = this.prompt.replace(VARIABLE, (written, padded: string) => {
      const name = padded.trim();
      const value = this.#inputs.get(name);
      if (value !== undefined) return inputText(name, value);
      if (name) missing.add(name);
      return written;
    });
    if (missing.size && this.vars === 'required') throw new InstructVariableError([...missing]);
    return text;
  }
}

function entriesOf(inputs: InstructInputs): [string, unknown][] {
  if (!isRecord(inputs)) throw invalid('inputs must be an object of names and values');
  return Object.entries(inputs);
}

function inputText(name: string, value: unknown): string {
  if (value === null) return '';
  if (['string', 'number', 'boolean', 'bigint'].includes(typeof value)) return String(value as string);
  try {
    const json = JSON.stringify(value, refuseOpaque);
    // A date or a URL is a string in JSON, and reads better without the quotes.
    return json.startsWith('"') ? (JSON.parse(json) as string) : json;
  } catch (error) {
    throw invalid(`the input "${name}" cannot be written as JSON (${oneLine(messageOf(error))})`, error);
  }
}

/** JSON would write these as `{}` or as nothing, and the model would answer without the data. */
function refuseOpaque(key: string, value: unknown): unknown {
  const opaque = [Promise, Map, Set].find((type) => value instanceof type)?.name;
  if (opaque) throw new Error(`it holds a ${opaque}`);
  if (!key && (typeof value === 'function' || typeof value === 'symbol')) throw new Error(`it is a ${typeof value}`);
  return value;
}

function fenced(label: string, sections: Section[]): string[] {
  return sections.map(({ title, content }, index) => {
    let longest = 2;
    for (const [run] of content.matchAll(/`{3,}/g)) longest = Math.max(longest, run.length);
    const fence = '`'.repeat(longest + 1);
    const heading = `## ${label} ${index + 1}${title ? `: ${oneLine(title)}` : ''}`;
    return `${heading}\n\n${fence}\n${content}\n${fence}`;
  });
}

function jsonSchemaOf(schema: z.ZodType): JsonSchema {
  try {
    return { ...z.toJSONSchema(schema, { io: 'input' }) };
  } catch (error) {
    const advice = 'Ask for a JSON type and convert it with .transform()';
    throw invalid(`JSON Schema cannot express "schema" (${messageOf(error)}). ${advice}`, error);
  }
}
