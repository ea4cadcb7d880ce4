import type { TurnEvent } from '../core/events.js';
import { oneLine } from '../core/text.js';
import { formatUsage, addUsage, noUsage } from '../core/usage.js';
import { formatDuration, styled } from './terminal.js';

const REDRAW_MS = 250;

/** One line under the output, on a terminal: the step, what it waits for, the time and the spending. */
export class ProgressLine {
  #startedAt = Date.now();
  #step = 1;
  #usage = noUsage();
  #retryAt = 0;
  readonly #tools = new Map<string, string>();
  readonly #approvals = new Set<string>();
  #shown = false;
  #timer?: NodeJS.Timeout;

  /** `mayDraw` says whether the cursor is at the start of a free line. */
  start(mayDraw: () => boolean): void {
    if (process.stderr.isTTY) this.#timer = setInterval(() => mayDraw() && this.#draw(), REDRAW_MS).unref();
  }

  stop(): void {
    clearInterval(this.#timer);
    this.erase();
  }

  erase(): void {
    if (this.#shown) process.stderr.write('\r\u001b[K');
    this.#shown = false;
  }

  update(event: TurnEvent, toolName: string, depth: number): void {
    if (event.type === 'step:end') this.#usage = addUsage(this.#usage, event.usage);
    if (depth) return;
    if (event.type === 'turn:start')
      [this.#startedAt, this.#step, this.#usage] = [Date.parse(event.timing.start), 1, noUsage()];
    else if (event.type === 'step:end') this.#step++;
    else if (event.type === 'step:reset') this.#retryAt = Date.now() + (event.retryInMs ?? 0);
    else if (event.type === 'action:running') this.#tools.set(event.partId, toolName);
    else if (event.type === 'action:complete' || event.type === 'action:error') this.#tools.delete(event.partId);
    else if (event.type === 'approval:requested') this.#approvals.add(event.approval.id);
    else if (event.type === 'approval:resolved') this.#approvals.delete(event.approvalId);
  }

  #draw(): void {
    const now = Date.now();
    const doing =
      (this.#approvals.size && 'waiting for approval') ||
      [...new Set(this.#tools.values())].join(', ') ||
      (this.#retryAt > now ? `retrying in ${formatDuration(this.#retryAt - now)}` : 'thinking');
    const line = [`step ${this.#step}`, doing, formatDuration(now - this.#startedAt), formatUsage(this.#usage)].join(
      ' · ',
    );
    process.stderr.write(`\r${styled(oneLine(line, Math.max(20, process.stderr.columns - 1)), 'dim')}\u001b[K`);
    this.#shown = true;
  }
}
