// What the two activities that talk to a model have in common.
import type { StreamInput } from '../core/steps.js';
import type { DispatchOptions } from './dispatch.js';
import type { LiveSession } from './live-session.js';
import type { Operation } from './state.js';

export function streamInput(session: LiveSession, operation: Operation): StreamInput {
  return {
    session: session.ref,
    turnId: operation.id,
    step: session.openStep(),
    traceparent: operation.request?.traceparent,
    conversation: { epoch: session.state.epoch, length: session.messages.length },
    journal: session.carryJournal(),
  };
}

export function streamOptions(operation: Operation, summary: string): DispatchOptions {
  return {
    needs: 'agent',
    summary,
    startToCloseTimeout: '24h',
    abandonIf: () => !!operation.abort,
    windDownIf: () => !!operation.stopping,
  };
}
