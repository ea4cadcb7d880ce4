// DBOS with the AI SDK, as the README of `@dbos-inc/vercel-ai` sets it up.
import { createOpenAI } from '@ai-sdk/openai';
import { DBOS } from '@dbos-inc/dbos-sdk';
import { durableCalls } from '@dbos-inc/vercel-ai';
import { generateText, stepCountIs, tool, wrapLanguageModel } from 'ai';
import { z } from 'zod';
import { baseURL, read, serve, store } from './serve.mjs';

const model = wrapLanguageModel({
  model: createOpenAI({ baseURL, apiKey: 'none' }).chat('bench'),
  middleware: durableCalls(),
});
const tools = {
  read: tool({
    description: 'Reads a line.',
    inputSchema: z.object({ line: z.number() }),
    execute: (input) => DBOS.runStep(() => read(input), { name: 'read' }),
  }),
};

async function agent(task) {
  const prompt = JSON.stringify(task);
  return (await generateText({ model, prompt, tools, stopWhen: stepCountIs(1000), maxRetries: 0 })).text;
}
const workflow = DBOS.registerWorkflow(agent, { name: 'agent' });

DBOS.setConfig({ name: 'bench', systemDatabaseUrl: store, logLevel: 'error' });
await DBOS.launch();
serve({ run: (task) => workflow(task) });
