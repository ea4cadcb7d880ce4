import { TemporalProvider, temporalProvider } from '@temporalio/ai-sdk/workflow';
import { proxyActivities, sleep } from '@temporalio/workflow';
import { WorkflowStream } from '@temporalio/workflow-streams/workflow';
import { generateText, stepCountIs, streamText, tool } from 'ai';
import { z } from 'zod';

const { read } = proxyActivities({ startToCloseTimeout: '30s' });

export async function agent(task) {
  const options = {
    prompt: JSON.stringify(task),
    tools: {
      read: tool({
        description: 'Reads a line.',
        inputSchema: z.object({ line: z.number() }),
        execute: (input) => read(input),
      }),
    },
    stopWhen: stepCountIs(1000),
  };
  if (!task.tokens) return (await generateText({ ...options, model: temporalProvider.languageModel('bench') })).text;
  new WorkflowStream();
  const model = new TemporalProvider({ languageModel: { streamingTopic: 'events' } }).languageModel('bench');
  await streamText({ ...options, model }).text;
  // The stream ends with the workflow, so its reader needs time for the last tokens.
  await sleep('500ms');
}
