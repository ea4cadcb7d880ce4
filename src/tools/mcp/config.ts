import { z } from 'zod';
import { toMilliseconds, type Duration } from '../../core/duration.js';
import { LonghaulError } from '../../core/errors.js';
import { isRecord } from '../../core/json.js';
import { unknownOptionProblem } from '../../core/options.js';

interface CommonConfig {
  /** The prefix of the tools' names. The default is the name that the server gives itself. */
  name?: string;
  /** For the handshake, and again for the list of tools. The default is 30 seconds. */
  connectTimeout?: Duration;
  /**
   * Lets a named agent's sessions with equal `params` use one connection, and so see each other's state on the server.
   * By default each session has its own.
   */
  shared?: boolean;
}

export interface StdioConfig extends CommonConfig {
  transport: 'stdio';
  command: string;
  args?: string[];
  /** Added to a few basics such as `PATH` and `HOME`. Nothing else is inherited. */
  env?: Record<string, string>;
  cwd?: string;
}

export interface HttpConfig extends CommonConfig {
  transport: 'http';
  url: string;
  headers?: Record<string, string>;
}

export type MCPConfig = StdioConfig | HttpConfig;

/** `setTimeout` fires at once for anything longer. */
export const LONGEST_WAIT_MS = 2 ** 31 - 1;

export const connectTimeoutOf = ({ connectTimeout = 30_000 }: MCPConfig): number =>
  Math.min(Math.ceil(toMilliseconds(connectTimeout, 'The "connectTimeout" of an MCP server')), LONGEST_WAIT_MS);

const common = {
  name: z.string().min(1).optional(),
  connectTimeout: z.unknown().optional(),
  shared: z.boolean().optional(),
};
const values = z.record(z.string(), z.string()).optional();
const stdio = z.object({
  transport: z.literal('stdio'),
  ...common,
  command: z.string().min(1),
  args: z.array(z.string()).optional(),
  env: values,
  cwd: z.string().optional(),
});
const http = z.object({
  transport: z.literal('http'),
  ...common,
  url: z.url({ protocol: /^https?$/ }),
  headers: values,
});
const schema = z.discriminatedUnion('transport', [stdio, http]);

function unknownOptionOf(config: MCPConfig): string | undefined {
  const ofTransport = schema.options.filter(({ shape }) => shape.transport.value === config.transport);
  const known = (ofTransport.length ? ofTransport : schema.options).flatMap(({ shape }) => Object.keys(shape));
  return unknownOptionProblem(config, [...new Set(known)]);
}

export function checkConfig(config: MCPConfig): void {
  const unknown = isRecord(config) && unknownOptionOf(config);
  if (unknown) throw new LonghaulError('INVALID_MCP', `Invalid MCP configuration: ${unknown}.`);
  const { error } = schema.safeParse(config);
  if (error) throw new LonghaulError('INVALID_MCP', `Invalid MCP configuration:\n${z.prettifyError(error)}`);
  connectTimeoutOf(config);
}
