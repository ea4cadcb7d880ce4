import { setTimeout as sleep } from 'node:timers/promises';
import { withinTurn } from '../client/within-turn.js';
import type { TurnEventBody } from '../core/events.js';
import { errorResult } from '../core/messages.js';
import type { CallInput, CallResult } from '../core/steps.js';
import { requireAgent, RetryLater, StepClosed, type ActivityContext, type Services } from './context.js';
import { meterFor } from './meter.js';
import { runTool, type Verdict } from './tool-run.js';

const LOCAL_LIMIT_MS = 1000;
const WAIT_FOR_OTHER_PROCESS_MS = 100;
/** An idempotent tool that takes this many workers with it is probably what kills them. */
const MAX_LOST_RUNS = 10;

const UNKNOWN_OUTCOME =
  'The process running this call was lost. The call may or may not have taken effect, and was not run again. ' +
  'Check before you repeat it.';

/** A second attempt in this process joins the first, whatever Temporal believes became of it. */
const inFlight = new Map<string, Promise<CallResult>>();

export const keyOf = ({ session, step, position }: CallInput): string => `${session.incarnation}-${step}-${position}`;

export function callTool(input: CallInput, context: ActivityContext): Promise<CallResult> {
  const key = keyOf(input);
  let call = inFlight.get(key);
  if (!call)
    inFlight.set(
      key,
      (call = withinTurn(input.session.id, () => resolveCall(input, context)).finally(() => inFlight.delete(key))),
    );
  return call;
}

/** A local activity holds up its whole workflow, so a slow call is left running for an ordinary activity to join. */
export async function callToolLocally(input: CallInput, context: ActivityContext): Promise<CallResult | null> {
  if (!(await context.agents.find(input.session))) return null;
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, LOCAL_LIMIT_MS, null);
    void callTool(input, context)
      .then(resolve, () => resolve(null))
      .finally(() => clearTimeout(timer));
  });
}

/** The ledger, not Temporal, knows whether a call has run. */
async function resolveCall(input: CallInput, context: ActivityContext): Promise<CallResult> {
  const { store } = context;
  for (;;) {
    const state = await store.inspectCall(input);
    if (state.type === 'sealed') throw new StepClosed();
    if (state.type === 'finished') return state.result;
    if (state.type === 'running') {
      await sleep(WAIT_FOR_OTHER_PROCESS_MS);
      continue;
    }
    const agent = await requireAgent(context, input.session);
    const tool = await agent.findTool(input.call.name);
    const mayRepeat = tool?.idempotent && input.plan.idempotent && state.runs - state.failures < MAX_LOST_RUNS;
    const verdict: Verdict | undefined =
      state.type === 'lost' && !mayRepeat
        ? { runs: state.runs, usage: state.usage, error: { type: 'outcome_unknown', message: UNKNOWN_OUTCOME } }
        : await runTool(
            tool,
            { agent, input, key: keyOf(input), runs: state.runs, failures: state.failures, usage: state.usage },
            context,
          );
    const result = verdict && (await record(input, verdict, context));
    const { usage } = result ?? {};
    if (usage) await persist(async () => meterFor(store, input.session, agent)?.charge(usage, 0));
    if (result) return result;
  }
}

/** Returns nothing if another process got there first. */
async function record(input: CallInput, verdict: Verdict, { store }: Services): Promise<CallResult | undefined> {
  if ('retryInMs' in verdict) {
    if (!(await persist(() => store.releaseCall(input, verdict.runs)))) return;
    throw new RetryLater(
      'tool_retry',
      `The tool "${input.call.name}" failed: ${verdict.error.message}`,
      verdict.retryInMs,
    );
  }
  const [called, events] = describe(input, verdict);
  return (await persist(() => store.recordCall(input, verdict.runs, called, events))) ? called : undefined;
}

function describe({ call, plan: { partId } }: CallInput, verdict: Verdict): [CallResult, TurnEventBody[]] {
  const { usage, fatal } = verdict;
  if ('deferred' in verdict) {
    const unfinished = { type: 'outcome_unknown', message: 'The session was ended before this call had finished.' };
    return [{ result: errorResult(call, unfinished), deferred: verdict.deferred }, []];
  }
  if ('error' in verdict)
    return [
      { result: errorResult(call, verdict.error), usage, fatal },
      [{ type: 'action:error', partId, error: verdict.error }],
    ];
  const { content } = verdict;
  return [
    { result: { id: call.id, name: call.name, content }, usage },
    [{ type: 'action:complete', partId, result: { type: 'success', content } }],
  ];
}

/** What a tool did exists only in this process until it is written, so an outage of the store is waited out. */
async function persist<T>(write: () => Promise<T>): Promise<T> {
  for (let delay = 50; ; delay = Math.min(delay * 2, 1000)) {
    try {
      return await write();
    } catch (error) {
      if ((error as { code?: string }).code === 'SESSION_NOT_IN_STORE') throw error;
    }
    await sleep(delay, undefined, { ref: false });
  }
}
