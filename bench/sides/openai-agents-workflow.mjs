import { Agent } from '@openai/agents-core';
import { activityAsTool, TemporalOpenAIRunner } from '@temporalio/openai-agents/workflow';
import { sleep } from '@temporalio/workflow';
import { WorkflowStream } from '@temporalio/workflow-streams/workflow';

const parameters = {
  type: 'object',
  properties: { line: { type: 'number' } },
  required: ['line'],
  additionalProperties: false,
};

export async function agent(task) {
  const read = activityAsTool(
    { name: 'read', description: 'Reads a line.', parameters },
    { startToCloseTimeout: '30s' },
  );
  const stream = !!task.tokens;
  if (stream) new WorkflowStream();
  const reader = new Agent({ name: 'Reader', model: 'bench', tools: [read] });
  const result = await new TemporalOpenAIRunner().run(reader, JSON.stringify(task), { maxTurns: 1000, stream });
  if (!stream) return result.finalOutput;
  await result.completed;
  // The stream ends with the workflow, so its reader needs time for the last tokens.
  await sleep('500ms');
}
