import type { SpanScope } from '../client/telemetry.js';
import { withinTurn } from '../client/within-turn.js';
import { unlessAborted } from '../core/abort.js';
import { LonghaulError, messageOf, ProviderError, StoreFailure } from '../core/errors.js';
import type { Message } from '../core/messages.js';
import { redact } from '../core/secrets.js';
import type { StreamInput } from '../core/steps.js';
import { oneLine } from '../core/text.js';
import { addUsage, type Stats } from '../core/usage.js';
import { holdsStep, type Attempt } from '../stores/attempts.js';
import type { Writer } from '../stores/sessions.js';
import { AttemptOutput } from './attempt-output.js';
import {
  FinalFailure,
  requireAgent,
  RetryLater,
  StepClosed,
  type ActivityContext,
  type HostedAgent,
} from './context.js';
import { meterFor, type Meter } from './meter.js';
import { backoff, watchSession } from './signals.js';

/** How long a step rides out a provider's outage, unless `retry.maxAttempts` says otherwise. */
const OUTAGE_MS = 65 * 60 * 1000;
/** Each of these is billed, and waiting does not make the next one better. */
const MAX_MALFORMED_REPLIES = 4;
/** A step that takes this many workers with it is probably what kills them. */
const MAX_LOST_WORKERS = 25;
/** Some models think in silence for minutes, so each failure doubles the wait, up to eight times this. */
const STALL_TIMEOUT_MS = 2 * 60 * 1000;
const STORE_RETRY_MS = 1000;

export interface StreamAttempt {
  agent: HostedAgent;
  scope: SpanScope;
  meter?: Meter;
  messages: Message[];
  signal: AbortSignal;
  windingDown: AbortSignal;
  /** Names the step, across its attempts. */
  stepKey: string;
  /** How many of those have failed. */
  failures: number;
  stallTimeout: number;
  output: AttemptOutput;
  /** What the step has cost so far, its earlier attempts included. */
  billed(this: void): Stats;
}

/** Runs one attempt of a step that talks to a model, as that step's only writer, and applies the retry rules. */
export async function withAttempt<T>(
  input: StreamInput,
  context: ActivityContext,
  work: (attempt: StreamAttempt) => Promise<T>,
): Promise<T> {
  const { store, conversations, dropped, windingDown } = context;
  const { session, turnId, step, dispatch } = input;
  const attempt: Attempt = { session, turnId, step, dispatch, attempt: context.attempt };
  await store.applyJournalQuickly(session, input.journal);
  const [agent, messages] = await Promise.all([
    requireAgent(context, session),
    conversations.read(session, input.conversation),
  ]);
  const writer = await store.beginAttempt(attempt);
  if (!writer) throw new StepClosed();

  // The disk works while the model does.
  const flushed = store.flush();
  flushed.catch(() => {});

  const controller = new AbortController();
  const { signal } = controller;
  const close = () => controller.abort(new StepClosed());
  dropped.addEventListener('abort', close);
  const unwatch = watchSession(store, session.id, (stored) => holdsStep(stored, attempt) || close());
  const output = new AttemptOutput({
    idPrefix: `${step}.${writer.failures + writer.losses}`,
    repairs: writer.repairs,
    async write(events, progress) {
      if (!(await store.writeAttempt(attempt, events, progress))) close();
    },
    onError: (error) => controller.abort(error),
    onAnswer: context.stall.clear,
  });
  const billed = () => addUsage(writer.billedBefore, output.bill.total);
  try {
    if (writer.losses > MAX_LOST_WORKERS) {
      throw new FinalFailure('worker_lost', `${writer.losses} workers were lost while running this step.`);
    }
    const stallTimeout = agent.stallTimeout ?? STALL_TIMEOUT_MS * 2 ** Math.min(writer.failures, 3);
    const scope = { sessionId: session.id, turnId, traceparent: input.traceparent };
    const meter = meterFor(store, session, agent);
    const progress = { stepKey: `${session.incarnation} ${step}`, failures: writer.failures, billed };
    const working = withinTurn(session.id, () =>
      work({ agent, scope, meter, messages, signal, windingDown, stallTimeout, output, ...progress }),
    );
    const result = await unlessAborted(signal, working);
    await Promise.all([output.close(), flushed]);
    signal.throwIfAborted();
    return result;
  } catch (error) {
    await output.close();
    signal.throwIfAborted();
    if (error instanceof StepClosed) throw error;
    if (error instanceof StoreFailure) throw new RetryLater(error.code, error.message, STORE_RETRY_MS);
    const verdict = judge(error, agent, writer);
    const retryInMs = verdict instanceof RetryLater ? verdict.delayMs : undefined;
    await store.failAttempt(attempt, verdict.message, retryInMs, output.bill.total);
    if (verdict instanceof FinalFailure) verdict.usage = billed();
    throw verdict;
  } finally {
    unwatch();
  }
}

function judge(error: unknown, { maxAttempts }: HostedAgent, writer: Writer): FinalFailure | RetryLater {
  const message = oneLine(redact(messageOf(error)), 2000);
  if (error instanceof FinalFailure || error instanceof LonghaulError) {
    if (!(error instanceof ProviderError && error.retryable))
      return new FinalFailure(error.code, message, error instanceof ProviderError ? error.status : undefined);
  } else return new FinalFailure('error', message);

  const attempts = writer.failures + 1;
  const delay = backoff(writer.failures, error.retryAfterMs);
  const failingFor = Date.now() - (writer.failingSince ?? Date.now());
  const isHopeless = error.code === 'malformed_reply' && attempts >= MAX_MALFORMED_REPLIES;
  const exhausted = isHopeless || (maxAttempts ? attempts >= maxAttempts : failingFor > OUTAGE_MS);
  if (!exhausted) return new RetryLater(error.code, message, delay);
  return new FinalFailure(error.code, attempts > 1 ? `${message} (${attempts} attempts)` : message);
}
