import type { Ending } from '../core/journal.js';
import type { Failure } from '../core/protocol.js';
import type { ModelReply } from '../core/steps.js';
import type { Operation, TurnState } from './state.js';

export const outOfSteps = (turn: TurnState): Ending => ({
  error: {
    kind: 'model',
    code: 'max_steps',
    message: `The turn used all of its ${turn.stepsTaken} steps. Raise maxSteps, or send again to carry on.`,
  },
});

export function endingOf(reply: ModelReply, turn: TurnState): Ending | undefined {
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

export function earlyEnding({ abort, request }: Operation, turn: TurnState): Ending {
  if (abort) return { error: abort, stopReason: abort.kind === 'abort' ? 'cancelled' : undefined };
  if (request?.schema) return { error: parseFailure('The turn was stopped before its answer.'), stopReason: 'stopped' };
  return { response: turn.lastText, stopReason: 'stopped' };
}
