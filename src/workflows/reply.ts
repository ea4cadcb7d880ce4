import { CancellationScope, getExternalWorkflowHandle } from '@temporalio/workflow';
import type { Outcome, ReplyTarget } from '../core/protocol.js';
import { inline } from './converter.js';

interface Sender {
  messagesInFlight: number;
  refuse(input: string, reason: string): void;
}

/** Resolves to whether the workflow was there. This run does not end until it knows. */
export async function signalWorkflow(
  session: Sender,
  workflowId: string,
  name: string,
  argument: object,
): Promise<boolean> {
  session.messagesInFlight++;
  const sending = CancellationScope.nonCancellable(() => getExternalWorkflowHandle(workflowId).signal(name, argument));
  return sending
    .then(
      () => true,
      () => false,
    )
    .finally(() => session.messagesInFlight--);
}

/** Signals a result to the workflows that asked for it. A target that is gone is noted, and harms nothing. */
export function sendReplies(session: Sender, targets: ReplyTarget[], id: string, outcome: Outcome): void {
  for (const { workflowId, signal } of targets) {
    void signalWorkflow(session, workflowId, signal, inline({ id, ...outcome })).then((arrived) => {
      if (!arrived) session.refuse('replyTo', `workflow "${workflowId}" is not running`);
    });
  }
}
