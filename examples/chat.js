// A chat that remembers across restarts: node examples/chat.js
import { createInterface } from 'node:readline/promises';
import { Agent, anthropic, promptCompactor } from 'longhaul';

const agent = new Agent({ provider: anthropic(), model: 'claude-sonnet-5-5', sessionId: 'example-chat' });
agent.setCompaction(promptCompactor());
agent.on((event) => {
  if (event.type === 'text:delta') process.stdout.write(event.delta);
  if (event.type === 'step:reset') console.log(`\n(${event.reason})`);
  if (event.type === 'turn:end') console.log();
});

for await (const line of createInterface({ input: process.stdin })) {
  if (!line.trim()) continue;
  const { error } = await agent.send(line).final;
  if (error) console.error(error.message);
}
