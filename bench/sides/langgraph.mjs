// LangGraph's ready-made agent, which writes each checkpoint to Postgres before it goes on.
import { PostgresSaver } from '@langchain/langgraph-checkpoint-postgres';
import { ChatOpenAI } from '@langchain/openai';
import { createAgent, tool } from 'langchain';
import { z } from 'zod';
import { baseURL, read, serve, store } from './serve.mjs';

const checkpointer = PostgresSaver.fromConnString(store);
await checkpointer.setup();

const agent = createAgent({
  model: new ChatOpenAI({ model: 'bench', apiKey: 'none', configuration: { baseURL } }),
  tools: [tool(read, { name: 'read', description: 'Reads a line.', schema: z.object({ line: z.number() }) })],
  checkpointer,
});

serve({
  async run(task) {
    const messages = [{ role: 'user', content: JSON.stringify(task) }];
    await agent.invoke(
      { messages },
      { configurable: { thread_id: task.id }, durability: 'sync', recursionLimit: 2000 },
    );
  },
});
