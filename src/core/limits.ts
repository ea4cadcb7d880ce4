import { LonghaulError } from './errors.js';

const MB = 1024 * 1024;

/** Sizes are in characters of JSON. */
export const LIMITS = {
  idLength: 200,
  message: 32 * MB,
  toolResult: 32 * MB,
  /** A tool's error message, or one chunk of its progress. Longer ones are cut. */
  toolNote: 20_000,
  params: 16 * 1024,
  nesting: 100,
  queuedOperations: 1000,
  /** Of the signals that no worker has read. Temporal ends a workflow whose history reaches 50 MB. */
  unreadSends: 8 * MB,
  /** Of the inputs of a session's pending approvals, in a list of sessions. */
  listedApprovals: 16 * 1024,
  callsPerReply: 256,
  callsInFlight: 32,
  subAgentDepth: 5,
  /** At any one time, under one root session. */
  subAgentsInTree: 256,
  /** The most that a query or a workflow result carries, since outside callers cannot read offloaded payloads. */
  inlineAnswer: 512 * 1024,
} as const;

/** Says what is wrong with a session or operation id, or nothing if it is valid. */
export function idProblem(id: unknown): string | undefined {
  if (typeof id !== 'string' || !id) return 'must be a non-empty string';
  if (id.length > LIMITS.idLength) return `is longer than ${LIMITS.idLength} characters`;
  return /[\p{Cc}\p{Cs}]/u.test(id) ? 'holds a control character' : undefined;
}

/** Throws unless `id` is valid. `name` starts the error's sentence. */
export function checkId(name: string, id: unknown): void {
  const problem = idProblem(id);
  if (problem) throw new LonghaulError('INVALID_OPTION', `${name} ${problem}.`);
}
