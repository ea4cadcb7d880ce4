import { anthropic, defineConfig } from 'longhaul';

export default defineConfig({
  agents: {
    assistant: { provider: anthropic(), model: 'claude-sonnet-5-5', system: 'Answer briefly.' },
  },
});
