import { defineSignal, setDefaultSignalHandler, setHandler, uuid4, workflowInfo } from '@temporalio/workflow';
import { canonicalJson, fingerprint, isRecord, type Json } from '../core/json.js';
import { idProblem, LIMITS } from '../core/limits.js';
import type { Failure } from '../core/protocol.js';
import { isReplyTarget, parseDecision, parseSend } from '../core/requests.js';
import { oneLine } from '../core/text.js';
import { isStats, noUsage } from '../core/usage.js';
import { decide } from './approvals.js';
import { takeReport, type ChildReport } from './children.js';
import { UNDECODABLE } from './converter.js';
import type { LiveSession } from './live-session.js';
import { sendReplies } from './reply.js';
import type { Operation } from './state.js';

type Fields = Record<string, unknown> & { id?: string };

/** Returns the reason to refuse the signal, if there is one. */
type Handler = (session: LiveSession, fields: Fields) => string | void;

const aborted = (code: string, message: string): Failure => ({ kind: 'abort', code, message });

function isKnown(session: LiveSession, id: string | undefined): boolean {
  return !!session.findOutcome(id) || session.state.queue.some((operation) => operation.id === id);
}

function enqueue(session: LiveSession, operation: Operation): string | void {
  const { queue } = session.state;
  // A steer goes ahead of the waiting sends, also if it becomes one.
  const place = operation.steers
    ? Math.max(
        0,
        queue.findLastIndex(({ steers }) => steers),
      ) + 1
    : queue.length;
  if (queue.length <= LIMITS.queuedOperations) return void queue.splice(place, 0, operation);
  const message = `The session already has ${LIMITS.queuedOperations} queued operations.`;
  session.reject(operation, { kind: 'model', code: 'queue_full', message });
  return message;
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

function attach({ state }: LiveSession, { host }: Fields): string | void {
  if (host === undefined) return;
  const prefix = `${workflowInfo().taskQueue}.`;
  const isOurs = typeof host === 'string' && host.startsWith(prefix) && !idProblem(host.slice(prefix.length));
  if (!isOurs)
    return `"host" must be a task queue that starts with "${prefix}": is LONGHAUL_TASK_QUEUE the same everywhere?`;
  if (state.identity.agent) return `this session belongs to the named agent "${state.identity.agent}"`;
  state.host = host;
}

export function send(session: LiveSession, fields: Fields, steers?: true): string | void {
  const id = fields.id ?? uuid4();
  const replyTo = isReplyTarget(fields.replyTo) ? [fields.replyTo] : [];
  const refuse = (message: string) => session.turnAway({ id, replyTo }, message);
  const parsed = parseSend(fields);
  const request = typeof parsed === 'string' ? parsed : (attach(session, fields) ?? parsed);
  if (typeof request === 'string') return refuse(request);

  const print = fingerprint(request.message);
  const finished = session.findOutcome(id);
  const queued = session.state.queue.find((operation) => operation.id === id);
  if ((finished ?? queued ?? { fingerprint: print }).fingerprint !== print)
    return refuse(`id "${id}" was used for something else`);
  if (finished) return sendReplies(session, replyTo, id, finished.outcome);
  if (queued) {
    const isNew = !queued.replyTo!.some((target) => canonicalJson([target]) === canonicalJson(replyTo));
    if (isNew) queued.replyTo!.push(...replyTo);
    return;
  }
  const deadline = request.timeout && Date.now() + request.timeout;
  const mayRepeat = !!fields.id && fields.generatedId !== true;
  return enqueue(session, { type: 'send', id, request, replyTo, fingerprint: print, mayRepeat, deadline, steers });
}

function steer(session: LiveSession, { message, id, generatedId, host }: Fields): string | void {
  return send(session, { message, id, generatedId, host }, true);
}

/** Here `id` names the approval, and `ack` the outcome that says whether it was pending. */
function approve(session: LiveSession, fields: Fields): string | void {
  const decision = parseDecision(fields);
  const ack = idProblem(fields.ack) ? undefined : (fields.ack as string);
  if (isKnown(session, ack)) return;
  const decided = typeof decision !== 'string' && decide(session, fields.id ?? '', decision);
  answer(session, ack, decided);
  if (!decided) return typeof decision === 'string' ? decision : `no approval "${fields.id}" is pending`;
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

/** A signal with an id takes effect once, however often it is delivered. */
const once =
  (handler: Handler): Handler =>
  (session, fields) =>
    isKnown(session, fields.id) ? undefined : handler(session, fields);

const SIGNALS: Record<string, [Handler, description: string]> = {
  send: [send, 'Queue a message: a JSON string, or { "message": "…", "id": "…" }.'],
  steer: [steer, 'Add a message to the active turn at its next step: a JSON string, or { "message": "…" }.'],
  approve: [approve, 'Answer a pending approval: { "id": "…", "approved": true }, and optionally "reason" or "input".'],
  stop: [once(stop), 'End the active turn after its current tool calls. Needs no argument.'],
  cancel: [cancel, 'Abort the active turn at once, or the operation { "id": "…" }.'],
  clear: [once(clear), 'Drop everything that waits in the queue. Needs no argument.'],
  compact: [once(compact), 'Compact the conversation after the queued work. Needs no argument.'],
  checkpoint: [once(checkpoint), 'Mark a place in the queue for the snapshot query: { "id": "…" }.'],
  close: [once(close), 'End this workflow when its queue is empty. The next send revives the session.'],
  subAgentReport: [report, 'Used by sub-agents: their pending approvals and their result.'],
  attach: [attach, "Used by the library: moves an inline agent's work to another process."],
};

function receive(session: LiveSession, name: string, handler: Handler, input: unknown): string | void {
  if (input === UNDECODABLE) return 'the argument is not valid JSON';
  const fields = ['send', 'steer'].includes(name) && typeof input === 'string' ? { message: input } : (input ?? {});
  if (!isRecord(fields)) return 'the argument must be a JSON object';
  const id = fields.id ?? undefined;
  const problem = id !== undefined && idProblem(id);
  return problem ? `"id" ${problem}` : handler(session, { ...fields, id: id as string | undefined });
}

export function handleSignals(session: LiveSession): void {
  // Signals that came before any handler are replayed in order only if one handler takes them all.
  const take = (name: string, input: unknown) => {
    const known = Object.hasOwn(SIGNALS, name) ? SIGNALS[name] : undefined;
    const reason = known ? receive(session, name, known[0], input) : 'there is no such signal';
    if (reason) session.refuse(name, reason);
  };
  setDefaultSignalHandler(take);
  for (const [name, [, description]] of Object.entries(SIGNALS)) {
    setHandler(defineSignal<[unknown]>(name), (input) => take(name, input), { description });
  }
}
