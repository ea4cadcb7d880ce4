import { unknownOptionProblem } from '../core/options.js';
import { isReplayingFirstRelease } from './releases.js';

/** The argument of a signal or of the start. */
export type Fields = Record<string, unknown> & { id?: string };

/** Null counts as absent, as many languages write it so. */
export function unknownFieldProblem(fields: Record<string, unknown>, known: string[]): string | undefined {
  const given = Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== null));
  const problem = unknownOptionProblem(given, known);
  return problem && !isReplayingFirstRelease() ? problem : undefined;
}
