import { LIMITS } from '../core/limits.js';
import { textOf, type ToolError, type UserMessage } from '../core/messages.js';
import { withOutputInstruction } from '../core/output.js';
import type { Failure, Outcome } from '../core/protocol.js';
import { guardedPartsOf } from '../core/requests.js';
import type { ModelReply, StreamInput } from '../core/steps.js';
import { noUsage } from '../core/usage.js';
import { commitBatch, fatalFailureOf, isFinished, runCalls } from './batch.js';
import { dispatch, type DispatchOptions } from './dispatch.js';
import type { LiveSession } from './live-session.js';
import type { Batch, Ending, Operation, TurnState } from './state.js';

/** Moves the active operation on by at most one round of activities. The state alone says what is next. */
export async function advance(session: LiveSession, operation: Operation): Promise<void> {
  const { turn } = session.state;
  if (!turn) return begin(session, operation);
  if (turn.ending && !turn.compaction) return end(session, operation, turn, turn.ending);
  if (operation.abort) return interrupt(session, operation, turn);
  if (turn.batch) return finishBatch(session, operation, turn, turn.batch);
  if (operation.stopping) return interrupt(session, operation, turn);
  if (turn.compaction) return compact(session, operation, turn);
  return askModel(session, operation, turn);
}

async function begin(session: LiveSession, operation: Operation): Promise<void> {
  const { id, request = {}, fingerprint } = operation;
  if (!(await admit(session, operation))) return;
  const content =
    request.message && request.schema ? withOutputInstruction(request.message, request.schema) : request.message;
  const at = Date.now();
  const message: UserMessage | undefined = content
    ? { role: 'user', id: `${id}.user`, content, metadata: request.metadata }
    : undefined;
  if (message) session.append(message);
  session.record({ type: 'turn', turnId: id, at, fingerprint, message });
  operation.request = { ...request, message: undefined, metadata: undefined };
  const compaction = operation.type === 'compact' ? 'manual' : undefined;
  session.state.turn = { startedAt: at, stepsTaken: 0, usage: noUsage(), lastText: '', compacted: [], compaction };
}

/** Most sends need no check. The rest cost one activity, before anything is committed. */
async function admit(session: LiveSession, operation: Operation): Promise<boolean> {
  const { id, request = {} } = operation;
  const { seal, schema, options, message = '' } = request;
  const guarded = guardedPartsOf({ message, options });
  if (!guarded && !schema && !(operation.mayRepeat && session.state.hasOlderOutcomes)) return true;
  const checked = await dispatch(
    session,
    'admitSend',
    { session: session.ref, id, guarded, seal, schema },
    { needs: 'agent', summary: `Check send ${id}`, abandonIf: () => !!operation.abort },
  );
  if (operation.abort) return false;
  const { known, problem } = checked.done ? checked.value : { problem: checked.failure?.message };
  if (known) {
    const repeats = known.fingerprint === operation.fingerprint;
    session.remember(repeats ? operation : { id }, known);
    if (!repeats) session.turnAway(operation, `id "${id}" was used for something else`);
  } else if (problem) {
    session.turnAway(operation, problem);
  }
  return checked.done && !known && !problem;
}

function streamInput(session: LiveSession, operation: Operation): StreamInput {
  return {
    session: session.ref,
    turnId: operation.id,
    step: session.openStep(),
    traceparent: operation.request?.traceparent,
    dispatch: ++session.state.dispatch,
    conversation: { epoch: session.state.epoch, length: session.messages.length },
    journal: session.carryJournal(),
  };
}

function streamOptions(operation: Operation, summary: string): DispatchOptions {
  return {
    needs: 'agent',
    summary,
    startToCloseTimeout: '24h',
    abandonIf: () => !!operation.abort,
    windDownIf: () => !!operation.stopping,
  };
}

async function askModel(session: LiveSession, operation: Operation, turn: TurnState): Promise<void> {
  const { stepsTaken, compacted } = turn;
  const { options, schema } = operation.request!;
  const asked = await dispatch(
    session,
    'modelStep',
    { ...streamInput(session, operation), stepsTaken, compacted, options, schema },
    streamOptions(operation, `Step ${stepsTaken + 1}: ${session.state.model ?? 'model'}`),
  );
  if (asked.done && asked.value.type === 'reply') return takeReply(session, turn, asked.value);
  if (asked.done && asked.value.type === 'compact') turn.compaction = asked.value.trigger;
  else if (!asked.done && asked.failure) turn.ending = { error: asked.failure, stopReason: 'error' };
  else return;
  session.commitStep();
}

function takeReply(session: LiveSession, turn: TurnState, reply: ModelReply): void {
  const { message, calls } = reply;
  session.spend(reply.usage);
  session.state.model = message.model;
  session.state.listeners = reply.listeners;
  turn.stepsTaken++;
  turn.compacted = [];
  turn.lastText = textOf(message.content);
  const batch = { reply, results: calls.map(() => null) };
  if (message.finishReason === 'tool_use') {
    turn.batch = batch;
    return;
  }
  const why = `The reply ended with ${message.finishReason}, so this call was not run.`;
  commitBatch(session, batch, () => ({ type: 'not_run', message: why }));
  turn.ending = endingOf(reply, turn);
  if (reply.compactAfter && turn.ending && 'response' in turn.ending) turn.compaction = 'afterTurn';
}

const outOfSteps = (turn: TurnState): Ending => ({
  error: {
    kind: 'model',
    code: 'max_steps',
    message: `The turn used all of its ${turn.stepsTaken} steps. Raise maxSteps, or send again to carry on.`,
  },
});

function endingOf(reply: ModelReply, turn: TurnState): Ending | undefined {
  const { output, detail } = reply;
  const stopReason = reply.message.finishReason ?? 'error';
  if (stopReason === 'pause_turn') return reply.lastStep ? outOfSteps(turn) : undefined;
  if (stopReason === 'refusal') return { response: turn.lastText, stopReason };
  if (stopReason !== 'end_turn') {
    const code = stopReason === 'context_window_exceeded' ? 'context_overflow' : stopReason;
    const hint = stopReason === 'max_tokens' ? ' Raise maxOutputTokens.' : '';
    const message = `The model's reply ended early (${detail ?? stopReason}).${hint}`;
    return { error: { kind: 'model', code, message }, stopReason };
  }
  if (output && 'problem' in output) return { error: parseFailure(output.problem), stopReason };
  return { response: output ? output.value : turn.lastText, stopReason };
}

const parseFailure = (message: string): Failure => ({ kind: 'parse', code: 'invalid_output', message });

async function finishBatch(session: LiveSession, operation: Operation, turn: TurnState, batch: Batch): Promise<void> {
  await runCalls(session, operation, batch);
  // Interrupting asks the ledger about calls that were left running, which a plain commit would call unstarted.
  const fatal = fatalFailureOf(batch);
  if (!isFinished(batch)) {
    operation.abort ??= fatal;
    return;
  }
  const limit = `Only the first ${LIMITS.callsPerReply} calls of a reply are run. Make this one again.`;
  commitBatch(session, batch, () => ({ type: 'too_many_calls', message: limit }));
  if (fatal) turn.ending = { error: fatal };
  else if (batch.reply.lastStep && !operation.stopping) turn.ending = outOfSteps(turn);
}

async function compact(session: LiveSession, operation: Operation, turn: TurnState): Promise<void> {
  const trigger = turn.compaction!;
  const tried = await dispatch(
    session,
    'compactConversation',
    { ...streamInput(session, operation), trigger },
    streamOptions(operation, `Compact ${session.messages.length} messages (${trigger})`),
  );
  if (!tried.done && !tried.failure) return;
  session.commitStep();
  turn.compaction = undefined;
  turn.compacted.push(trigger);
  const compacted = tried.done && tried.value.type === 'compacted' && tried.value;
  if (compacted) {
    session.replaceConversation(compacted.items);
    session.spend(compacted.usage);
    session.emit({ type: 'compaction:complete', partId: compacted.partId, summary: compacted.summary });
  }
  // An automatic compaction that fails leaves the turn to carry on as it was.
  if (trigger !== 'manual') return;
  turn.ending = tried.done ? { response: !!compacted } : { error: tried.failure! };
  if (tried.done && !compacted) session.refuse('compact', 'this agent has no compaction: call setCompaction()');
}

const interrupted = (started: boolean): ToolError => ({
  type: 'interrupted',
  message: started
    ? 'The call was interrupted while it ran. It may or may not have taken effect.'
    : 'The turn ended before this call was run.',
});

/** Ends the turn early, keeping what the open step had streamed or finished. */
async function interrupt(session: LiveSession, operation: Operation, turn: TurnState): Promise<void> {
  const { step, batch } = turn;
  if (step !== undefined) {
    const input = { session: session.ref, turnId: operation.id, step, streaming: !batch && !turn.compaction };
    const asked = await dispatch(
      session,
      'interruptStep',
      { ...input, journal: session.carryJournal() },
      { needs: 'store', summary: 'Interrupt the step' },
    );
    if (!asked.done) return;
    const { content, calls } = asked.value;
    if (batch) {
      batch.results = batch.results.map((called, position) => called ?? calls[position] ?? null);
      commitBatch(session, batch, (position) => interrupted(position in calls));
    } else if (content.length) {
      turn.lastText = textOf(content);
      session.commitStep({ role: 'assistant', id: `${operation.id}.${step}`, content, finishReason: 'cancelled' });
    } else session.commitStep();
  }
  turn.compaction = undefined;
  turn.ending ??= earlyEnding(operation, turn);
}

function earlyEnding({ abort, request }: Operation, turn: TurnState): Ending {
  if (abort) return { error: abort, stopReason: abort.kind === 'abort' ? 'cancelled' : undefined };
  if (request?.schema) return { error: parseFailure('The turn was stopped before its answer.'), stopReason: 'stopped' };
  return { response: turn.lastText, stopReason: 'stopped' };
}

async function end(session: LiveSession, operation: Operation, turn: TurnState, ending: Ending): Promise<void> {
  const listeners = (operation.type === 'send' && session.state.listeners) || [];
  if (listeners.includes('contextStore')) {
    const input = { session: session.ref, journal: session.carryJournal() };
    const updated = await dispatch(session, 'updateContextStore', input, {
      needs: 'agent',
      summary: 'Update the context store',
    });
    if (!updated.done && !updated.failure) return;
  }
  const { usage, startedAt } = turn;
  const outcome: Outcome = 'error' in ending ? { ok: false, ...ending, usage } : { ok: true, ...ending, usage };
  const { error } = outcome;
  if (error && error.kind !== 'abort')
    session.emit({ type: 'error', error: { type: error.code, message: error.message } });
  const status = !error ? 'complete' : error.kind === 'abort' ? 'cancelled' : 'error';
  const timing = { start: new Date(startedAt).toISOString(), end: new Date().toISOString() };
  session.emit({ type: 'turn:end', status, usage, timing });
  session.state.turn = undefined;
  session.settle(operation, outcome);
  if (listeners.includes('onResult')) session.state.notices.push({ hook: 'onResult', id: operation.id });
}
