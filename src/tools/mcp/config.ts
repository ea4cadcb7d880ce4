import { isAbsolute } from 'node:path';
import { z } from 'zod';
import { toMilliseconds, type Duration } from '../../core/duration.js';
import { LonghaulError } from '../../core/errors.js';
import { keepSecret } from '../../core/secrets.js';

interface CommonConfig {
  /** The prefix of the tools' names. The default is the name that the server gives itself. */
  name?: string;
  /** For the handshake, and again for the list of tools. The default is 30 seconds. */
  connectTimeout?: Duration;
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

const name = z.string().min(1).optional();
const values = z.record(z.string(), z.string()).optional();
const schema = z.discriminatedUnion('transport', [
  z.object({
    transport: z.literal('stdio'),
    name,
    command: z.string().min(1),
    args: z.array(z.string()).optional(),
    env: values,
    cwd: z.string().optional(),
  }),
  z.object({ transport: z.literal('http'), name, url: z.url({ protocol: /^https?$/ }), headers: values }),
]);

export function checkConfig(config: MCPConfig): void {
  const { error } = schema.safeParse(config);
  if (error) throw new LonghaulError('INVALID_MCP', `Invalid MCP configuration:\n${z.prettifyError(error)}`);
  connectTimeoutOf(config);
}

const SECRET_NAME = /key|token|secret|pass|auth|credential|cookie|signature/i;
const HARMLESS_NAME =
  /(^|[_-])(path|dir|root|home|file|env|level|mode|lang|locale|tz|region|host|port|version|accept|type|agent)$/i;
const BARE_ORIGIN = /^https?:\/\/[\w.:-]+\/?$/;

const isHarmless = (key: string, value: string) =>
  !SECRET_NAME.test(key) && (HARMLESS_NAME.test(key) || isAbsolute(value) || BARE_ORIGIN.test(value));

function keepUrlSecrets(text: string): void {
  const url = URL.parse(text);
  keepSecret(url?.password);
  for (const [key, value] of url?.searchParams ?? []) if (SECRET_NAME.test(key)) keepSecret(value);
}

/** A value counts as a credential unless it plainly is not one: hiding a path would garble the tools' results. */
export function keepSecretsOf(config: MCPConfig): void {
  if (config.transport === 'http') keepUrlSecrets(config.url);
  for (const [key, value] of Object.entries((config.transport === 'http' ? config.headers : config.env) ?? {})) {
    if (isHarmless(key, value)) continue;
    keepSecret(value);
    keepSecret(/^\w+ +(\S+)$/.exec(value.trim())?.[1]);
    keepUrlSecrets(value);
  }
}
