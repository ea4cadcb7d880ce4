import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import { messageOf } from '../core/errors.js';
import { isRecord } from '../core/json.js';
import type { ToolError } from '../core/messages.js';
import { toolError } from './results.js';
import type { Tool, ToolContext } from './tool.js';

/** `parameters` is the input as JSON, and `value` what the schema makes of it. */
export type Checked = { parameters: Record<string, unknown>; value: unknown } | { error: ToolError };

export async function validateInput(tool: Tool, parameters: Record<string, unknown>): Promise<Checked> {
  try {
    const parsed = await tool.schema.safeParseAsync(structuredClone(parameters));
    return parsed.success
      ? { parameters, value: parsed.data }
      : toolError('invalid_input', z.prettifyError(parsed.error));
  } catch (error) {
    return toolError('invalid_input', messageOf(error));
  }
}

/** Validates a call's input and passes it through the tool's guards, validating whatever they rewrite. */
export async function checkInput(tool: Tool, given: Record<string, unknown>, context: ToolContext): Promise<Checked> {
  let checked = await validateInput(tool, given);
  for (const guard of tool.guards ?? []) {
    if ('error' in checked) break;
    // The guard gets a copy of its own, so that a change in place shows too.
    const copy = await validateInput(tool, checked.parameters);
    if ('error' in copy) return copy;
    let rewritten: unknown;
    try {
      rewritten = (await guard(tool, copy.value, context)) ?? copy.value;
    } catch (error) {
      return toolError('denied', messageOf(error));
    }
    if (!isRecord(rewritten)) return toolError('denied', 'A guard did not allow this call.');
    if (!isDeepStrictEqual(rewritten, checked.value)) checked = await validateInput(tool, asInput(rewritten, checked));
  }
  return checked;
}

/** Fields that the guard left alone go back as the model wrote them, or the schema would transform them twice. */
function asInput(rewritten: Record<string, unknown>, { parameters, value }: Exclude<Checked, { error: ToolError }>) {
  const isKept = (key: string) => key in parameters && isRecord(value) && isDeepStrictEqual(rewritten[key], value[key]);
  return Object.fromEntries(Object.keys(rewritten).map((key) => [key, isKept(key) ? parameters[key] : rewritten[key]]));
}
