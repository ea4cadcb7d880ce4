import { defineSignal, setDefaultSignalHandler, setHandler, uuid4 } from '@temporalio/workflow';
import { isRecord, type Json } from '../core/json.js';
import { idProblem } from '../core/limits.js';
import type { Failure } from '../core/protocol.js';
import { DECISION_FIELDS, parseDecision } from '../core/requests.js';
import { oneLine } from '../core/text.js';
import { isStats, noUsage } from '../core/usage.js';
import { takeReport, type ChildReport } from './children.js';
import { UNDECODABLE } from './converter.js';
import { proposeDecision } from './decisions.js';
import { unknownFieldProblem, type Fields } from './fields.js';
import type { LiveSession } from './live-session.js';
import { isReplayingFirstRelease } from './releases.js';
import { attach, enqueue, retry, RETRY_FIELDS, sendSignal, steerSignal } from './sends.js';
import { takeStallReport } from './stalls.js';
import type { Operation } from './state.js';

/** Returns the reason to refuse the signal, if there is one. */
type Handler = (session: LiveSession, fields: Fields) => string | void;

const aborted = (code: string, message: string): Failure => ({ kind: 'abort', code, message });

function isKnown(session: LiveSession, id: string | undefined): boolean {
  return !!session.findOutcome(id) || session.state.queue.some((operation) => operation.id === id);
}

/** Ends an operation early. One that has not begun commits nothing. */
export function abortOperation(session: LiveSession, operation: Operation, failure: Failure): void {
  const { queue, turn } = session.state;
  operation.abort ??= failure;
  operation.deadline = undefined;
  if (!turn || operation !== queue[0]) session.reject(operation, failure);
}

function answer(session: LiveSession, id: string | undefined, response: Json): void {
  if (id) session.settle({ id }, { ok: true, response, usage: noUsage() });
}

/** Here `id` names the approval, and `ack` the outcome that says whether it was pending. */
function approve(session: LiveSession, fields: Fields): string | void {
  const decision = parseDecision(fields);
  const ack = idProblem(fields.ack) ? undefined : (fields.ack as string);
  if (isKnown(session, ack) || (ack && session.state.decisions?.some((proposed) => proposed.ack === ack))) return;
  if (typeof decision === 'string') {
    answer(session, ack, false);
    return decision;
  }
  const at = typeof fields.at === 'number' ? fields.at : Date.now();
  const signature = typeof fields.signature === 'string' ? fields.signature : undefined;
  proposeDecision(session, { approvalId: fields.id ?? '', decision, at, signature, ack });
}

function stall(session: LiveSession, { activity, reason }: Fields): string | void {
  if (typeof activity !== 'string') return 'it is not a report of a worker';
  takeStallReport(session, { activity, reason: typeof reason === 'string' ? oneLine(reason, 2000) : undefined });
}

function isReport({ approvals, outcome }: Fields): boolean {
  const isApproval = (value: unknown) =>
    isRecord(value) && !idProblem(value.id) && typeof value.tool === 'string' && isRecord(value.input);
  const isOutcome = (value: unknown) =>
    isRecord(value) &&
    isStats(value.usage) &&
    typeof (value.ok ? value.response : isRecord(value.error) && value.error.message) === 'string';
  return Array.isArray(approvals) && approvals.every(isApproval) && (outcome === undefined || isOutcome(outcome));
}

function report(session: LiveSession, fields: Fields): string | void {
  if (!isReport(fields)) return 'it is not a report of a sub-agent';
  takeReport(session, fields as unknown as ChildReport);
}

function stop(session: LiveSession, { id, turn }: Fields): void {
  const active = session.state.queue[0];
  // A stop that arrives after the turn that it was aimed at must not hit the next one.
  const aimedAt = session.findOutcome(turn as string | undefined)?.outcome;
  const hits = active?.type === 'send' && (!aimedAt || aimedAt.error?.kind === 'abort');
  if (hits) active.stopping = true;
  answer(session, id, hits);
  // The worker learns of it from the store.
  if (hits && !id && !isReplayingFirstRelease()) session.requestSave();
}

export function clear(session: LiveSession, { id }: Fields): void {
  const queued = session.state.queue.slice(1);
  for (const operation of queued) abortOperation(session, operation, aborted('cleared', 'The queue was cleared.'));
  answer(session, id, queued.length);
}

export function cancel(session: LiveSession, { id, reason }: Fields): string | void {
  const { queue } = session.state;
  const operation = id ? queue.find((queued) => queued.id === id) : queue[0];
  if (!operation) return id && !isKnown(session, id) ? `there is no operation "${id}"` : undefined;
  const message = typeof reason === 'string' ? oneLine(reason, 500) : 'The operation was cancelled.';
  abortOperation(session, operation, aborted('cancelled', message));
}

function compact(session: LiveSession, fields: Fields): string | void {
  const problem = attach(session, fields);
  const traceparent = typeof fields.traceparent === 'string' ? oneLine(fields.traceparent) : undefined;
  const operation: Operation = { type: 'compact', id: fields.id ?? uuid4(), request: { traceparent } };
  if (!problem) return enqueue(session, operation);
  session.reject(operation, { kind: 'model', code: 'refused', message: problem });
  return problem;
}

function checkpoint(session: LiveSession, { id }: Fields): string | void {
  return id ? enqueue(session, { type: 'checkpoint', id }) : 'a checkpoint needs an "id"';
}

function close(session: LiveSession, { id }: Fields): void {
  session.state.closing = true;
  answer(session, id, true);
}

/** Any write shows whether the store is where the workflow takes it to be. */
function reconcile(session: LiveSession, { id }: Fields): void {
  if (id) answer(session, id, true);
  else session.requestSave();
}

/** A signal with an id takes effect once, however often it is delivered. */
const once =
  (handler: Handler): Handler =>
  (session, fields) =>
    isKnown(session, fields.id) ? undefined : handler(session, fields);

interface Signal {
  handle: Handler;
  /** Any other field is refused. Absent if the handler checks for itself, or if no field could change what it does. */
  fields?: string[];
  description: string;
}

const SIGNALS: Record<string, Signal> = {
  send: { handle: sendSignal, description: 'Queue a message: a JSON string, or { "message": "…", "id": "…" }.' },
  steer: {
    handle: steerSignal,
    description: 'Add a message to the active turn at its next step: a JSON string, or { "message": "…" }.',
  },
  retry: {
    handle: retry,
    fields: RETRY_FIELDS,
    description: 'Carry on the last send, if it failed. Needs no argument.',
  },
  approve: {
    handle: approve,
    fields: ['id', ...DECISION_FIELDS, 'ack', 'at', 'signature'],
    description: 'Answer a pending approval: { "id": "…", "approved": true }, and optionally "reason" or "input".',
  },
  stop: {
    handle: once(stop),
    description: 'End the active turn after its current tool calls. Needs no argument.',
  },
  cancel: {
    handle: cancel,
    fields: ['id', 'reason'],
    description: 'Abort the active turn at once, or the operation { "id": "…" }.',
  },
  clear: {
    handle: once(clear),
    description: 'Drop everything that waits in the queue. Needs no argument.',
  },
  compact: {
    handle: once(compact),
    description: 'Compact the conversation after the queued work. Needs no argument.',
  },
  checkpoint: {
    handle: once(checkpoint),
    description: 'Mark a place in the queue for the snapshot query: { "id": "…" }.',
  },
  close: {
    handle: once(close),
    description: 'End this workflow when its queue is empty. The next send revives the session.',
  },
  reconcile: {
    handle: once(reconcile),
    description: 'Compare the session with the store, as after a restore. Needs no argument.',
  },
  subAgentReport: { handle: report, description: 'Used by sub-agents: their pending approvals and their result.' },
  stall: { handle: stall, description: 'Used by workers: why an activity cannot go on.' },
  attach: {
    handle: attach,
    description: "Used by the library: moves an inline agent's work to another process.",
  },
};

function receive(session: LiveSession, name: string, signal: Signal, input: unknown): string | void {
  if (input === UNDECODABLE) return 'the argument is not valid JSON';
  const fields = ['send', 'steer'].includes(name) && typeof input === 'string' ? { message: input } : (input ?? {});
  if (!isRecord(fields)) return 'the argument must be a JSON object';
  const id = fields.id ?? undefined;
  if (id !== undefined && idProblem(id)) return `"id" ${idProblem(id)}`;
  const unknown = signal.fields && unknownFieldProblem(fields, signal.fields);
  return unknown ?? signal.handle(session, { ...fields, id: id as string | undefined });
}

export function handleSignals(session: LiveSession): void {
  // Signals that came before any handler are replayed in order only if one handler takes them all.
  const take = (name: string, input: unknown) => {
    session.localRun.restart();
    const known = Object.hasOwn(SIGNALS, name) ? SIGNALS[name] : undefined;
    const reason = known ? receive(session, name, known, input) : 'there is no such signal';
    if (reason) session.refuse(name, reason);
  };
  setDefaultSignalHandler(take);
  for (const [name, { description }] of Object.entries(SIGNALS)) {
    setHandler(defineSignal<[unknown]>(name), (input) => take(name, input), { description });
  }
}
