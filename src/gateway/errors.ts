import { LonghaulError, messageOf } from '../core/errors.js';

const CODES_BY_STATUS = {
  400: ['INVALID_REQUEST', 'INVALID_MESSAGE', 'INVALID_OPTION', 'INVALID_INPUT'],
  401: ['UNAUTHORIZED'],
  403: ['FORBIDDEN'],
  404: ['NOT_FOUND', 'SESSION_NOT_FOUND', 'SEND_NOT_FOUND'],
  409: [
    'SESSION_EXISTS',
    'SCHEDULE_EXISTS',
    'SESSION_GONE',
    'SEND_ID_CONFLICT',
    'CANCELLED',
    'CLEARED',
    'COMPACTION_FAILED',
    'NOTHING_TO_RETRY',
  ],
  413: ['BODY_TOO_LARGE'],
  429: ['QUEUE_FULL', 'TOO_MANY_STREAMS'],
  503: ['NO_WORKER', 'NO_SERVER', 'TEMPORAL_UNREACHABLE', 'STORE_UNAVAILABLE', 'STORE_MISMATCH', 'SHUTTING_DOWN'],
};

const STATUS_OF = new Map(
  Object.entries(CODES_BY_STATUS).flatMap(([status, codes]) => codes.map((code) => [code, Number(status)] as const)),
);

const HEADERS: Record<number, Record<string, string>> = {
  401: { 'www-authenticate': 'Bearer' },
  429: { 'retry-after': '1' },
  503: { 'retry-after': '5' },
};

export const invalidRequest = (problem: string): LonghaulError => new LonghaulError('INVALID_REQUEST', problem);

export const recordedResponse = (): Response => Response.json({ recorded: true }, { status: 202 });

function codeOf(error: unknown): string {
  return error instanceof LonghaulError ? error.code.toUpperCase() : 'INTERNAL';
}

/** A fault on the server's side names paths and addresses, so only the token's holder is told its cause. */
export function errorResponse(error: unknown, isOperator: boolean): Response {
  // Nobody is up to answer, but it is no failure: Temporal has the signal.
  if (error instanceof LonghaulError && error.details?.recorded) return recordedResponse();
  const code = codeOf(error);
  const status = STATUS_OF.get(code) ?? 500;
  const hidden = status >= 500 && !isOperator && code !== 'SHUTTING_DOWN';
  if (hidden || status === 500) process.emitWarning(`A gateway request failed: ${messageOf(error)}`, 'LonghaulWarning');
  const message = hidden
    ? "The request failed on the server's side. The gateway's log has the cause."
    : messageOf(error);
  return Response.json({ error: { code, message } }, { status, headers: HEADERS[status] });
}
