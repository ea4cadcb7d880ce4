import { defineQuery, setHandler, workflowInfo } from '@temporalio/workflow';
import { fitApprovals, pageOf } from '../core/answers.js';
import { isRecord } from '../core/json.js';
import { LIMITS } from '../core/limits.js';
import { sizeOf } from '../core/long-texts.js';
import type { Message } from '../core/messages.js';
import type { ConversationVersion, OperationList, SessionStatus, SnapshotPage } from '../core/protocol.js';
import type { SnapshotRequest, StatusForLibrary } from '../core/protocol.js';
import { inline } from './converter.js';
import type { LiveSession } from './live-session.js';
import { pendingApprovals } from './waits.js';

function conversationAt(session: LiveSession, checkpoint: string): Message[] {
  const version = session.findOutcome(checkpoint)?.outcome.response as Partial<ConversationVersion> | undefined;
  const messages = version?.epoch === session.state.epoch ? session.messages : session.checkpoints.get(checkpoint);
  if (!messages) throw new Error(`Checkpoint "${checkpoint}" has not been reached, or is too old`);
  return messages.slice(0, version?.length);
}

function snapshot(session: LiveSession, input: unknown): SnapshotPage {
  if (!isRecord(input ?? {})) throw new Error('The argument must be an object: { from?, to?, checkpoint? }');
  const given = Object.entries(input ?? {}).filter(([, value]) => value !== null);
  const range = Object.fromEntries(given) as SnapshotRequest;
  if (![range.from ?? 0, range.to ?? 0].every((index) => Number.isInteger(index) && index >= 0)) {
    throw new Error('"from" and "to" must be whole numbers, 0 or more');
  }
  const messages = range.checkpoint ? conversationAt(session, range.checkpoint) : session.messages;
  return { sessionId: workflowInfo().workflowId, ...pageOf(messages, range) };
}

function status(session: LiveSession): SessionStatus {
  const { usage, refused, turn, last } = session.state;
  return {
    state: session.stateName,
    queued: session.queued,
    pendingApprovals: fitApprovals(pendingApprovals(turn?.batch), LIMITS.inlineAnswer),
    usage,
    last,
    stalled: session.stalled,
    ...(refused.length > 0 && { refused }),
  };
}

/** For the library, which has the store: long texts stay references, so that no approval's input is cut for them. */
function statusForLibrary(session: LiveSession): StatusForLibrary {
  const { seq, turn } = session.state;
  const approvals = pendingApprovals(turn?.batch);
  const fits = sizeOf(approvals) <= LIMITS.inlineAnswer;
  const answer = { status: { ...status(session), ...(fits && { pendingApprovals: approvals }) }, seq };
  return inline({ ...answer, savedSeq: session.savedPosition.seq, incarnation: session.state.incarnation }, 'state');
}

function outcome(session: LiveSession, input: unknown) {
  const id = isRecord(input) ? input.id : input;
  const found = session.findOutcome((id as string | undefined) ?? session.state.lastSendId);
  const isInDoubt = session.isOutOfStep && found && !session.isCertain(found.id);
  return isInDoubt ? undefined : found?.outcome;
}

function operations({ state }: LiveSession): OperationList {
  return {
    pending: [
      ...state.queue.map(({ id, type, fingerprint }) => ({ id, type, fingerprint })),
      ...(state.decisions ?? []).flatMap(({ ack }) => (ack ? { id: ack, type: 'approve' as const } : [])),
    ],
    host: state.host,
    finished: state.recentOutcomes.map(({ id }) => id),
  };
}

const QUERIES: Record<string, [(session: LiveSession, input: unknown) => object | undefined, description: string]> = {
  snapshot: [snapshot, 'The conversation as of the last complete step. Optional: { "from": 0, "to": 10 }.'],
  status: [status, 'What the session is doing, its queue, its usage, how its last send ended and why it is stalled.'],
  outcome: [outcome, 'The result of an operation by its id, or null. With no argument: the last send.'],
  operations: [operations, 'The ids of unfinished and recently finished operations.'],
};

export function handleQueries(session: LiveSession): void {
  for (const [name, [query, description]] of Object.entries(QUERIES)) {
    const handler = (input: unknown) => {
      const result = query(session, input);
      return result ? inline({ ...result }) : null;
    };
    setHandler(defineQuery<object | null, [unknown]>(name), handler, { description });
  }
  const description = 'Used by the library: the status, with references in the place of long texts.';
  setHandler(defineQuery<StatusForLibrary>('statusForLibrary'), () => statusForLibrary(session), { description });
}
