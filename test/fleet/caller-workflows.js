import {
  condition,
  defineSignal,
  executeChild,
  getExternalWorkflowHandle,
  setHandler,
  workflowInfo,
} from '@temporalio/workflow';

export function asParent(taskQueue, start) {
  return executeChild('agentSession', { taskQueue, args: [{ ...start, closeWhenIdle: true }] });
}

export async function byReply(sessionId, send) {
  let reply;
  setHandler(defineSignal('answer'), (value) => void (reply = value));
  await getExternalWorkflowHandle(sessionId).signal('send', {
    ...send,
    replyTo: { workflowId: workflowInfo().workflowId, signal: 'answer' },
  });
  await condition(() => !!reply);
  return reply;
}
