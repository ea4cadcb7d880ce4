// The signals that queue a turn.
import { uuid4, workflowInfo } from '@temporalio/workflow';
import { canonicalJson, fingerprint, isRecord } from '../core/json.js';
import { idProblem, LIMITS } from '../core/limits.js';
import { isRetriedWhenRepeated, NOTHING_TO_RETRY, SEND_DELAY_MS, timeoutFailure } from '../core/outcomes.js';
import { configuredQueueOf, type OutcomeRecord, type ReplyTarget } from '../core/protocol.js';
import { isReplyTarget, parseSend, SEND_FIELDS } from '../core/requests.js';
import { unknownFieldProblem, type Fields } from './fields.js';
import type { LiveSession } from './live-session.js';
import { isReplayingFirstRelease } from './releases.js';
import { sendReplies } from './reply.js';
import type { Operation } from './state.js';

/** What the library adds: its process's queue, whose session it expects, what it knows of the id, and the time. */
const LIBRARY_FIELDS = ['host', 'owner', 'generatedId', 'isRetry', 'fingerprint', 'signature', 'traceparent', 'at'];
export const SEND_SIGNAL_FIELDS = [...SEND_FIELDS, ...LIBRARY_FIELDS];
const STEER_FIELDS = ['message', 'id', ...LIBRARY_FIELDS];
export const RETRY_FIELDS = ['id', 'replyTo', ...LIBRARY_FIELDS];

export function enqueue(session: LiveSession, operation: Operation): string | void {
  const { queue } = session.state;
  // A steer goes ahead of the waiting sends, also if it becomes one.
  const place = operation.steers
    ? Math.max(
        0,
        queue.findLastIndex(({ steers }) => steers),
      ) + 1
    : queue.length;
  if (queue.length <= LIMITS.queuedOperations) {
    // Clients go by the store's count. And a turn that only waits would never find that it is out of step.
    if (session.state.turn && !isReplayingFirstRelease()) session.requestSave();
    return void queue.splice(place, 0, operation);
  }
  const message = `The session already has ${LIMITS.queuedOperations} queued operations.`;
  session.reject(operation, { kind: 'model', code: 'queue_full', message });
  return message;
}

export function attach(session: LiveSession, { host, asksForReport }: Fields): string | void {
  const { state } = session;
  if (asksForReport) state.reported = undefined;
  if (host === undefined) return;
  const prefix = `${configuredQueueOf(workflowInfo().taskQueue)}.`;
  const isOurs = typeof host === 'string' && host.startsWith(prefix) && !idProblem(host.slice(prefix.length));
  if (!isOurs)
    return `"host" must be a task queue that starts with "${prefix}": is LONGHAUL_TASK_QUEUE the same everywhere?`;
  if (state.identity.agent) return `this session belongs to the named agent "${state.identity.agent}"`;
  const movesTurn = !!state.turn && state.host !== host;
  state.host = host;
  // A list looks for the host that the store has, and a turn that waits would not tell it of the new one.
  if (movesTurn && !isReplayingFirstRelease()) session.requestSave();
}

const replyTargetsOf = ({ replyTo }: Fields): ReplyTarget[] => (isReplyTarget(replyTo) ? [replyTo] : []);

/** A start may hold a send's fields, so a caller may also put a start's in a send. There they must match the session. */
export const sendSignal = (session: LiveSession, fields: Fields) =>
  sendIfKnown(session, fields, [...SEND_SIGNAL_FIELDS, 'agent', 'params']);

export const steerSignal = (session: LiveSession, fields: Fields) => sendIfKnown(session, fields, STEER_FIELDS, true);

function sendIfKnown(session: LiveSession, fields: Fields, known: string[], steers?: true): string | void {
  const problem = unknownFieldProblem(fields, known);
  if (problem) return session.turnAway({ id: fields.id ?? uuid4(), replyTo: replyTargetsOf(fields) }, problem);
  const { agent, params } = fields;
  const namesOwner = (agent ?? params ?? undefined) !== undefined && !isReplayingFirstRelease();
  const owner = namesOwner ? { agent: agent ?? undefined, params: params ?? undefined } : fields.owner;
  const taken = Object.entries(fields).filter(([name]) => known.includes(name));
  return send(session, { ...Object.fromEntries(taken), owner }, steers);
}

export function send(session: LiveSession, fields: Fields, steers?: true): string | void {
  const id = fields.id ?? uuid4();
  const replyTo = replyTargetsOf(fields);
  const refuse = (message: string) => session.turnAway({ id, replyTo }, message);
  const parsed = parseSend(fields);
  const request = typeof parsed === 'string' ? parsed : (attach(session, fields) ?? parsed);
  if (typeof request === 'string') return refuse(request);

  // The library takes it of the whole message, where the workflow sees only references to long texts.
  const print = idProblem(fields.fingerprint) ? fingerprint(request.message) : (fields.fingerprint as string);
  const finished = session.findOutcome(id);
  const queued = session.state.queue.find((operation) => operation.id === id);
  const earlier = finished ?? queued;
  // A retry that only names its send has no fingerprint until it begins.
  if (earlier && earlier.fingerprint !== print && queued?.retry !== 'named')
    return refuse(`id "${id}" was used for something else`);
  if (queued) return joinQueued(queued, replyTo);
  const isRetry = fields.isRetry === true || (!!finished && mayBeRetried(session, finished));
  if (finished && !isRetry) {
    // The sender waits for the store to have the outcome, and a store that was restored may not.
    if (!isReplayingFirstRelease()) session.requestSave();
    return sendReplies(session, replyTo, id, { ...finished.outcome, replayed: true });
  }

  session.forgetOutcome(id);
  const operation: Operation = {
    type: 'send',
    id,
    request,
    replyTo,
    fingerprint: print,
    mayRepeat: !!fields.id && fields.generatedId !== true,
    owner: isRecord(fields.owner) ? fields.owner : undefined,
    // Release 0.1.0 signed nothing, and the sends that it queued must still run.
    isUnverified: !!request.signature || !isReplayingFirstRelease(),
    retry: isRetry ? 'repeated' : undefined,
    deadline: request.timeout && acceptedAt(fields) + request.timeout,
    steers,
  };
  if ((operation.deadline ?? Infinity) > Date.now()) return enqueue(session, operation);
  session.reject(operation, timeoutFailure(request.timeout));
}

/** A send may have waited long for a worker, and only its sender can say since when. */
const acceptedAt = ({ at }: Fields): number =>
  typeof at === 'number' ? Math.min(Date.now(), at + SEND_DELAY_MS) : Date.now();

/** Whether the send had a turn is for the store to say, when this one is admitted. */
function mayBeRetried({ state }: LiveSession, { id, outcome }: OutcomeRecord): boolean {
  const isLast = !state.turn && state.last?.id === id;
  return isRetriedWhenRepeated({ outcome, isLast, hadTurn: false }) && !isReplayingFirstRelease();
}

function joinQueued(queued: Operation, replyTo: ReplyTarget[]): void {
  const known = (queued.replyTo ??= []).map(canonicalJson);
  queued.replyTo.push(...replyTo.filter((target) => !known.includes(canonicalJson(target))));
}

/** `id` names the send that failed. Without one, it is whichever was last. */
export function retry(session: LiveSession, fields: Fields): string | void {
  const { state } = session;
  const problem = attach(session, fields);
  if (problem) return problem;
  const replyTo = replyTargetsOf(fields);
  const isKnownLast = state.opened && !fields.id;
  if (isKnownLast && state.last?.status !== 'failed') return NOTHING_TO_RETRY;
  const id = isKnownLast ? state.last!.id : fields.id;
  const queued = state.queue.find((operation) => operation.id === id);
  if (queued) return joinQueued(queued, replyTo);

  const finished = session.findOutcome(id);
  if (id) session.forgetOutcome(id);
  const [signature, traceparent] = [fields.signature, fields.traceparent].map((value) =>
    typeof value === 'string' ? value : undefined,
  );
  return enqueue(session, {
    type: 'send',
    id: id ?? uuid4(),
    request: { signature, traceparent },
    fingerprint: finished?.fingerprint,
    replyTo,
    isUnverified: true,
    retry: id ? 'named' : 'last',
  });
}
