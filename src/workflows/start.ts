import { ApplicationFailure, workflowInfo } from '@temporalio/workflow';
import { isRecord, type Json } from '../core/json.js';
import { idProblem, LIMITS } from '../core/limits.js';
import { DEFINED_AGENT } from '../core/protocol.js';
import { sizeProblem } from '../core/requests.js';
import type { ChildStart } from './children.js';
import { unknownFieldProblem } from './fields.js';
import { LiveSession } from './live-session.js';
import { send, SEND_SIGNAL_FIELDS } from './sends.js';
import { initialState } from './state.js';

const START_FIELDS = ['agent', 'params', 'closeWhenIdle', 'subAgent'];

export function startSession(start: unknown): LiveSession {
  const session = new LiveSession(initialState(), []);
  const problem = applyStart(session, start ?? {});
  if (!problem) return session;
  if (session.state.closeWhenIdle) throw ApplicationFailure.nonRetryable(`Malformed start: ${problem}`, 'refused');
  session.refuse('start', problem);
  return session;
}

const invalidId = (name: string, id: unknown) => id !== undefined && idProblem(id) && `${name} ${idProblem(id)}`;

function applyStart(session: LiveSession, start: unknown): string | void {
  if (!isRecord(start)) return 'the argument must be a JSON object: { "agent": "…" }';
  const { state } = session;
  // Null counts as absent, as many languages write it so.
  const fields = Object.fromEntries(Object.entries(start).filter(([, value]) => value !== null));
  const { agent, params, closeWhenIdle = false, id } = fields;
  const definition = isRecord(agent) ? (agent as Json) : undefined;
  state.closeWhenIdle = !!closeWhenIdle;
  state.problem =
    invalidId('the session id', workflowInfo().workflowId) ||
    (definition ? sizeProblem(definition, LIMITS.params, '"agent"') : invalidId('"agent"', agent)) ||
    (typeof closeWhenIdle !== 'boolean' && '"closeWhenIdle" must be true or false') ||
    sizeProblem(params, LIMITS.params, '"params"') ||
    unknownFieldProblem(fields, [...START_FIELDS, ...SEND_SIGNAL_FIELDS]);
  if (state.problem) return state.problem;
  state.identity = { agent: definition ? DEFINED_AGENT : (agent as string), params: params as Json, definition };
  if (isRecord(fields.subAgent) && workflowInfo().parent) {
    const { link, identity, host } = fields.subAgent as unknown as ChildStart;
    Object.assign(state, { link, host, identity: { ...identity, parent: workflowInfo().parent!.workflowId } });
  }
  if (!('message' in fields)) return;
  const problem = invalidId('"id"', id) || send(session, { ...fields, id: id as string });
  // A sub-agent's message is as trustworthy as the send that its parent works on.
  if (state.link && state.queue[0]) state.queue[0].isUnverified = state.link.isUnverified;
  return problem;
}
