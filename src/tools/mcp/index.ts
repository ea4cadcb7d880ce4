export type { MCPConfig } from './config.js';
export { MCP } from './mcp.js';
