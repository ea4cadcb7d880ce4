import { CancellationScope, getExternalWorkflowHandle } from '@temporalio/workflow';
import type { Outcome, ReplyTarget } from '../core/protocol.js';
import { inline } from './converter.js';

interface Replier {
  repliesInFlight: number;
  refuse(input: string, reason: string): void;
}

/** Signals a result to the workflows that asked for it. A target that is gone is noted, and harms nothing. */
export function sendReplies(session: Replier, targets: ReplyTarget[], id: string, outcome: Outcome): void {
  for (const { workflowId, signal } of targets) {
    session.repliesInFlight++;
    void CancellationScope.nonCancellable(() =>
      getExternalWorkflowHandle(workflowId).signal(signal, inline({ id, ...outcome })),
    )
      .catch(() => session.refuse('replyTo', `workflow "${workflowId}" is not running`))
      .finally(() => session.repliesInFlight--);
  }
}
