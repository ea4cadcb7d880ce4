import { z } from 'zod';
import { messageOf, RetryableToolError, ToolFatalError } from '../core/errors.js';
import type { ToolError, UserContent } from '../core/messages.js';
import type { Failure } from '../core/protocol.js';
import type { CallInput } from '../core/steps.js';
import { shorten } from '../core/text.js';
import { addUsage, noUsage, type Stats } from '../core/usage.js';
import { isSealed, LEASE_MS } from '../stores/ledger.js';
import { cleanText, toContent } from '../tools/results.js';
import { runningCall, timeoutOf, type Tool, type ToolContext } from '../tools/tool.js';
import { StepClosed, type ActivityContext } from './context.js';
import { EventWriter } from './event-writer.js';
import { backoff, startTimer, unlessAborted, watchSession } from './signals.js';

const DEFAULT_MAX_ATTEMPTS = 5;

type Ended = { content: UserContent } | { error: ToolError } | { error: ToolError; retryInMs: number };

/** How a call ended, and how many runs the ledger must show for that to count. */
export type Verdict = Ended & { runs: number; usage?: Stats; fatal?: Failure };

export interface Run {
  input: CallInput;
  key: string;
  runs: number;
  failures: number;
}

const toolError = (type: string, message: string): { error: ToolError } => ({
  error: { type, message: cleanText(shorten(cleanText(message), 20_000)) },
});

class TimedOut extends Error {
  override name = 'TimeoutError';
}

/** Validates a call, claims it and runs it. Returns nothing if another process claimed it first. */
export async function runTool(
  tool: Tool | undefined,
  run: Run,
  context: ActivityContext,
): Promise<Verdict | undefined> {
  const { input, runs } = run;
  const { call, session } = input;
  if (!tool) return { runs, ...toolError('unknown_tool', `There is no tool named "${call.name}".`) };
  if (call.unparsedArguments !== undefined) {
    return { runs, ...toolError('invalid_input', `The arguments are not a JSON object: ${call.unparsedArguments}`) };
  }
  const parsed = await validate(tool, call.parameters);
  if ('error' in parsed) return { runs, ...parsed };

  const { store, dropped } = context;
  const controller = new AbortController();
  const close = () => controller.abort(new StepClosed());
  const unwatch = watchSession(store, session.id, (stored) => isSealed(stored, input) && close());
  // Temporal also drops an attempt whose heartbeats it missed. That is no reason to abort a side effect half way.
  const closeIfTerminated = () =>
    void context.isRunning(session.id).then(
      (running) => running || close(),
      () => {},
    );
  dropped.addEventListener('abort', closeIfTerminated);
  try {
    if (!(await store.claimCall(input, runs + 1, call.parameters))) return;
    return { runs: runs + 1, ...(await execute(tool, parsed.value, run, controller, context)) };
  } finally {
    unwatch();
  }
}

async function validate(tool: Tool, parameters: unknown): Promise<{ value: unknown } | { error: ToolError }> {
  try {
    const parsed = await tool.schema.safeParseAsync(parameters);
    return parsed.success ? { value: parsed.data } : toolError('invalid_input', z.prettifyError(parsed.error));
  } catch (error) {
    return toolError('invalid_input', messageOf(error));
  }
}

async function execute(tool: Tool, value: unknown, run: Run, controller: AbortController, { store }: ActivityContext) {
  const { input } = run;
  const { signal } = controller;
  const attempt = run.runs + 1;
  // Progress is only for display, and a lease that lapses for a moment costs nothing while Temporal hears from us.
  const renew = (events: Parameters<typeof store.renewCall>[2]) =>
    store.renewCall(input, attempt, events).then(() => {});
  const progress = new EventWriter(renew, () => {});
  const lease = setInterval(() => void renew([]).catch(() => {}), LEASE_MS / 3);
  const timeout = timeoutOf(tool);
  const stopTimer = startTimer(timeout, () =>
    controller.abort(new TimedOut(`The call timed out after ${timeout} ms.`)),
  );
  let usage: Stats | undefined;
  const toolContext: ToolContext = {
    signal,
    attempt,
    idempotencyKey: run.key,
    sessionId: input.session.id,
    params: input.session.params,
    context: tool.context,
    emit: (chunk) =>
      progress.emit({ type: 'action:progress', partId: input.plan.partId, chunk: cleanText(String(chunk)) }),
    reportUsage: (spent) => void (usage = addUsage(usage ?? noUsage(), spent)),
  };
  try {
    signal.throwIfAborted();
    const returned = await unlessAborted(
      signal,
      runningCall.run(toolContext, async () => tool.execute(value, toolContext)),
    );
    return { ...present(returned), usage };
  } catch (error) {
    if (signal.reason instanceof StepClosed) throw signal.reason;
    return { ...judge(signal.aborted ? signal.reason : error, tool, run), usage };
  } finally {
    stopTimer();
    clearInterval(lease);
    await progress.close();
  }
}

function present(returned: unknown): Ended {
  try {
    return { content: toContent(returned) };
  } catch (error) {
    return toolError('invalid_result', `The tool ran, but its result cannot be used: ${messageOf(error)}`);
  }
}

function judge(error: unknown, tool: Tool, { failures }: Run): Ended & { fatal?: Failure } {
  const message = messageOf(error);
  if (error instanceof ToolFatalError) {
    const ended = toolError('fatal', message);
    return { ...ended, fatal: { kind: 'tool', code: 'tool_fatal', message: ended.error.message, toolName: tool.name } };
  }
  const timedOut = error instanceof TimedOut;
  const ended = timedOut
    ? toolError('timeout', `${message} Its outcome is unknown: it may or may not have taken effect.`)
    : toolError('execution', message);
  const retryable = error instanceof RetryableToolError || (timedOut && tool.idempotent);
  if (!retryable || failures + 1 >= (tool.retry?.maxAttempts ?? DEFAULT_MAX_ATTEMPTS)) return ended;
  const asked = error instanceof RetryableToolError ? error.retryAfterMs : undefined;
  return { ...ended, retryInMs: Math.max(1, asked ?? backoff(failures)) };
}
