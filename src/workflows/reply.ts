import { CancellationScope, getExternalWorkflowHandle } from '@temporalio/workflow';
import type { Outcome, SendRequest } from '../core/protocol.js';
import { inline } from './converter.js';

interface Replier {
  repliesInFlight: number;
  refuse(input: string, reason: string): void;
}

/** Signals a result to the workflow that asked for it. A target that is gone is noted, and harms nothing. */
export function sendReply(session: Replier, replyTo: SendRequest['replyTo'], id: string, outcome: Outcome): void {
  if (!replyTo) return;
  session.repliesInFlight++;
  void CancellationScope.nonCancellable(() =>
    getExternalWorkflowHandle(replyTo.workflowId).signal(replyTo.signal, inline({ id, ...outcome })),
  )
    .catch(() => session.refuse('replyTo', `workflow "${replyTo.workflowId}" is not running`))
    .finally(() => session.repliesInFlight--);
}
