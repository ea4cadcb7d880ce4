import { createRequire } from 'node:module';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  Client,
  ProtocolError,
  SdkError,
  SdkErrorCode,
  SdkHttpError,
  type CallToolResult,
  type Tool as ServerTool,
} from '@modelcontextprotocol/client';
import { messageOf } from '../../core/errors.js';
import type { ToolContext } from '../tool.js';
import { connectTimeoutOf, LONGEST_WAIT_MS, type MCPConfig } from './config.js';
import { AnswerLost, NotDelivered, Refused } from './failures.js';
import { HttpTransport, STREAM_ENDED } from './http.js';
import { ChildTransport } from './stdio.js';

const { version } = createRequire(import.meta.url)('../../../package.json') as { version: string };

const FAREWELL_MS = 1000;

/** One session with a server. Once it is not `alive` it never is again. */
export class Connection {
  alive = false;
  readonly #client: Client;
  readonly #transport: ChildTransport | HttpTransport;
  readonly #timeout: number;
  #requests = 0;

  static async open(config: MCPConfig, signal: AbortSignal, onChanged: () => void): Promise<Connection> {
    const open = (mode: 'legacy' | 'auto') => new Connection(config, mode, onChanged).#open(signal);
    try {
      return await open('legacy');
    } catch (error) {
      // Asking first would cost every other server a second request, or a second process.
      const refusedHandshake =
        error instanceof ProtocolError || (error instanceof SdkHttpError && error.status === 400);
      if (!refusedHandshake) throw error;
      return open('auto');
    }
  }

  private constructor(config: MCPConfig, mode: 'legacy' | 'auto', onChanged: () => void) {
    this.#timeout = connectTimeoutOf(config);
    this.#transport = config.transport === 'stdio' ? new ChildTransport(config) : new HttpTransport(config);
    this.#client = new Client(
      { name: 'longhaul', version },
      {
        logger: {},
        versionNegotiation: { mode },
        listChanged: { tools: { autoRefresh: false, debounceMs: 0, onChanged } },
      },
    );
    this.#client.onclose = () => (this.alive = false);
    // The SDK has no option for this, and its request timers would let a background attempt hold the process open.
    const timers = this.#client['_timeoutInfo'] as Map<number, { timeoutId: NodeJS.Timeout }>;
    timers.set = (id, info) => (info.timeoutId.unref(), Map.prototype.set.call(timers, id, info));
  }

  get serverName(): string | undefined {
    return this.#client.getServerVersion()?.name;
  }

  async #open(signal: AbortSignal): Promise<this> {
    signal.throwIfAborted();
    try {
      await this.#inTime((options) => this.#client.connect(this.#transport, options), signal);
    } catch (error) {
      // A child that is already dying has a better story to tell than the broken pipe.
      if (error instanceof NotDelivered) await this.#transport.close();
      const ending = this.#ending;
      await this.#transport.close();
      throw ending ? new Error(ending) : error;
    }
    this.alive = true;
    return this;
  }

  get #ending(): string | undefined {
    return this.#transport instanceof ChildTransport ? this.#transport.ending : undefined;
  }

  /** The SDK's timeout is for one request, and does not cover notifications or a walk through many pages. */
  async #inTime<T>(work: (options: { timeout: number }) => Promise<T>, signal?: AbortSignal): Promise<T> {
    const done = new AbortController();
    const late = sleep(this.#timeout, undefined, {
      ref: false,
      signal: signal ? AbortSignal.any([signal, done.signal]) : done.signal,
    }).then(() => Promise.reject(new Error(`it did not answer within ${this.#timeout} ms ("connectTimeout")`)));
    return Promise.race([late, work({ timeout: this.#timeout })]).finally(() => done.abort());
  }

  async list(): Promise<ServerTool[]> {
    const { tools } = await this.#request(() =>
      this.#inTime((options) => this.#client.listTools(undefined, { ...options, cacheMode: 'bypass' })),
    );
    return tools;
  }

  call(tool: ServerTool, input: Record<string, unknown>, context: ToolContext): Promise<CallToolResult> {
    return this.#request(() =>
      this.#client.callTool(
        { name: tool.name, arguments: input },
        {
          signal: context.signal,
          timeout: LONGEST_WAIT_MS,
          // A call that has taken effect must not be reported as failed over the shape of its result.
          toolDefinition: { ...tool, outputSchema: undefined },
          onprogress: ({ progress, total, message }) =>
            context.emit(`${message ?? (total === undefined ? progress : `${progress}/${total}`)}\n`),
        },
      ),
    );
  }

  async #request<T>(send: () => Promise<T>): Promise<T> {
    if (!this.alive) throw new NotDelivered(this.#ending ?? 'the connection is closed');
    this.#requests++;
    try {
      return await send();
    } catch (error) {
      const failure = this.#classify(error);
      if (failure instanceof NotDelivered) this.alive = false;
      throw failure;
    } finally {
      // Closing any sooner would leave the other requests in flight without their own verdicts.
      if (--this.#requests === 0 && !this.alive) void this.#client.close();
    }
  }

  #classify(error: unknown): unknown {
    if (error instanceof NotDelivered) return error;
    if (error instanceof SdkHttpError) {
      const message = `HTTP ${error.status}: ${error.message}`;
      // The protocol says 404 for an unknown session, but many servers, the reference one too, say 400.
      const expired = error.status === 404 || (error.status === 400 && /session|not initialized/i.test(error.message));
      if (expired) return new NotDelivered(message);
      return error.status < 500 ? new Refused(message) : new AnswerLost(message);
    }
    if (error instanceof ProtocolError && error.code !== STREAM_ENDED) return error;
    if (error instanceof SdkError && error.code === SdkErrorCode.InvalidResult) return error;
    return new AnswerLost(this.#ending ?? messageOf(error));
  }

  async close(): Promise<void> {
    if (this.alive && this.#transport instanceof HttpTransport) {
      this.alive = false;
      const farewell = this.#transport.terminateSession().catch(() => {});
      await Promise.race([farewell, sleep(FAREWELL_MS, undefined, { ref: false })]);
    }
    await this.#client.close();
  }
}
