/** The base of every error that Longhaul throws. `code` is stable; the message may change. */
export class LonghaulError extends Error {
  override name = 'LonghaulError';
  readonly code: string;
  readonly details?: Record<string, unknown>;

  constructor(code: string, message: string, options: { cause?: unknown; details?: Record<string, unknown> } = {}) {
    super(message, options);
    this.code = code;
    this.details = options.details;
  }
}

/** Thrown by a tool to end the turn with `kind: 'tool'`. Any other throw goes back to the model. */
export class ToolFatalError extends LonghaulError {
  override name = 'ToolFatalError';
  readonly toolName?: string;

  constructor(message: string, options: { cause?: unknown; toolName?: string } = {}) {
    super('TOOL_FATAL', message, options);
    this.toolName = options.toolName;
  }
}

/** Thrown by a tool to say that running it again is safe and may succeed. */
export class RetryableToolError extends LonghaulError {
  override name = 'RetryableToolError';
  readonly retryAfterMs?: number;
  constructor(message: string, options: { cause?: unknown; retryAfterMs?: number } = {}) {
    super('TOOL_RETRYABLE', message, options);
    this.retryAfterMs = options.retryAfterMs;
  }
}

/** The store is down or cannot write. That may pass, so it never decides how a turn ends. */
export class StoreFailure extends LonghaulError {
  constructor(reason: string, cause: unknown) {
    const fix = 'Check that it is up and that its disk has room. Running sessions wait for it.';
    super('STORE_UNAVAILABLE', `The store failed (${reason}). ${fix}`, { cause });
  }
}

/** The store is not where the workflow takes it to be, so the two must be reconciled before anything else is done. */
export class OutOfStep extends LonghaulError {
  static readonly code = 'out_of_step';

  constructor() {
    super(OutOfStep.code, 'The store and the workflow disagree about this session, and are being reconciled.');
  }
}

export const RETRYABLE_CODES = [
  'rate_limit',
  'overloaded',
  'server_error',
  'connection',
  'stalled',
  'cut_stream',
  'malformed_reply',
] as const;

export type ProviderErrorCode =
  | (typeof RETRYABLE_CODES)[number]
  | 'auth'
  | 'quota'
  | 'context_overflow'
  | 'invalid_request';

export const NOT_FOUND = 404;

interface ProviderErrorOptions {
  status?: number;
  retryAfterMs?: number;
  /** The code blames the key or the model's name, but the request's contents may be the cause. */
  mayBeRefusal?: boolean;
}

/** How a provider reports a failed request. The code decides whether it is retried. */
export class ProviderError extends LonghaulError {
  override name = 'ProviderError';
  declare readonly code: ProviderErrorCode;
  readonly status?: number;
  /** The delay that the provider asked for. */
  readonly retryAfterMs?: number;

  /** The API may have turned down what was in the request, so it may take one with other contents. */
  readonly isRefusal: boolean;

  constructor(code: ProviderErrorCode, message: string, options: ProviderErrorOptions = {}) {
    super(code, message);
    const { status, retryAfterMs, mayBeRefusal = false } = options;
    this.status = status;
    this.retryAfterMs = retryAfterMs;
    this.isRefusal =
      mayBeRefusal || code === 'context_overflow' || (code === 'invalid_request' && status !== NOT_FOUND);
  }

  get retryable(): boolean {
    return (RETRYABLE_CODES as readonly string[]).includes(this.code);
  }
}

export function messageOf(error: unknown): string {
  try {
    // Libraries put objects and numbers in `message`, whatever its type says.
    if (error instanceof Error) return error.message ? messageOf(error.message) : String(error.name);
    return typeof error === 'object' ? JSON.stringify(error) : String(error as string);
  } catch {
    return 'a value that cannot be printed';
  }
}
