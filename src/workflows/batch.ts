import { scheduleLocalActivity } from '@temporalio/workflow';
import type { TurnEventBody } from '../core/events.js';
import { LIMITS } from '../core/limits.js';
import { errorResult, toolCallsOf, type ToolError } from '../core/messages.js';
import type { CallInput, CallResult } from '../core/steps.js';
import { dispatch, summarise } from './dispatch.js';
import type { LiveSession } from './live-session.js';
import type { Batch, Operation } from './state.js';

/** Covers the time that an attempt spends outside the tool, whose own timeout the activity enforces. */
const TIMEOUT_MARGIN_MS = 60_000;

/** Runs the calls that have no result yet. It may return early, and is then called again. */
export async function runCalls(session: LiveSession, operation: Operation, batch: Batch): Promise<void> {
  const { reply, results } = batch;
  const step = session.openStep();
  const { traceparent } = operation.request!;
  const waiting = toolCallsOf(reply.message)
    .slice(0, LIMITS.callsPerReply)
    .map((call, position): CallInput => {
      return {
        session: session.ref,
        turnId: operation.id,
        step,
        traceparent,
        position,
        call,
        plan: reply.calls[position]!,
      };
    })
    .filter(({ position }) => !results[position]);

  // Local results all travel in one workflow task, which gRPC limits to 4 MB.
  const locally =
    !batch.triedLocally && waiting.length <= LIMITS.callsInFlight && waiting.every(({ plan }) => plan.local);
  batch.triedLocally = true;
  let halted = false;
  const lane = async () => {
    while (waiting.length && !halted && !operation.abort && !fatalFailureOf(batch)) {
      const input = waiting.shift()!;
      const result = await (locally ? callLocally(input) : callOnWorker(session, operation, input));
      results[input.position] = result;
      halted ||= !result;
    }
  };
  const width = reply.sequential ? 1 : Math.min(waiting.length, LIMITS.callsInFlight);
  await Promise.all(Array.from({ length: width }, lane));
}

const describe = ({ call }: CallInput) => `${call.name} ${JSON.stringify(call.parameters)}`;

async function callOnWorker(session: LiveSession, operation: Operation, input: CallInput): Promise<CallResult | null> {
  const called = await dispatch(session, 'callTool', input, {
    needs: 'agent',
    summary: describe(input),
    startToCloseTimeout: input.plan.timeout + TIMEOUT_MARGIN_MS,
    heartbeatTimeout: '4s',
    finishesBeforeMoving: true,
    abandonIf: () => !!operation.abort,
  });
  if (called.done) return called.value;
  // The worker cannot run this agent at all. The ledger may still know more, so the step is interrupted.
  operation.abort ??= called.failure;
  return null;
}

function callLocally(input: CallInput): Promise<CallResult | null> {
  return scheduleLocalActivity<CallResult | null>('callToolLocally', [input], {
    summary: summarise(describe(input)),
    startToCloseTimeout: '3s',
    retry: { maximumAttempts: 1 },
  }).catch(() => null);
}

export function fatalFailureOf(batch: Batch) {
  return batch.results.find((called) => called?.fatal)?.fatal;
}

export function isFinished(batch: Batch): boolean {
  return batch.results.slice(0, LIMITS.callsPerReply).every(Boolean);
}

/** Commits the reply with one result for each of its calls. `errorFor` answers those that have none. */
export function commitBatch(session: LiveSession, batch: Batch, errorFor: (position: number) => ToolError): void {
  const { message, calls, usage } = batch.reply;
  const events: TurnEventBody[] = [];
  const content = toolCallsOf(message).map((call, position) => {
    const called = batch.results[position];
    if (called?.usage) session.spend(called.usage);
    if (called) return called.result;
    const error = errorFor(position);
    events.push({ type: 'action:error', partId: calls[position]!.partId, error });
    return errorResult(call, error);
  });
  const answers = content.length ? [{ role: 'tool' as const, id: `${message.id}.results`, content }] : [];
  session.commitStep(message, ...answers);
  session.emit(...events, { type: 'step:end', usage });
}
