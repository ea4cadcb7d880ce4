// The client that @modelcontextprotocol/conformance drives: it gets the server's URL, and calls every tool.
import { MCP } from 'longhaul';

const mcp = new MCP({ transport: 'http', url: process.argv.at(-1) });
for (const tool of await mcp.listTools()) {
  const input = tool.name.endsWith('add_numbers') ? { a: 2, b: 3 } : {};
  console.log(await tool.execute(input, { signal: AbortSignal.timeout(20_000), emit: console.log }));
}
await mcp.close();
