import type { SessionClient } from '../client/session-client.js';
import { messageOf, type LonghaulError } from '../core/errors.js';
import type { SessionEvent } from '../core/events.js';
import type { PendingApproval } from '../core/protocol.js';
import { approveCommand, askInPlace, describeApproval } from './approvals.js';
import { Printer, type PrinterOptions } from './printer.js';
import { projectClient } from './project.js';

const STALL_CHECK_MS = 3000;

/** Shows a session live. On a terminal it asks for approvals in place, one at a time, and holds back output meanwhile. */
export class Display {
  readonly printer: Printer;
  readonly #session: SessionClient;
  readonly #pending = new Map<string, PendingApproval>();
  #lastEventAt = 0;
  #asking?: { id: string; controller: AbortController; held: SessionEvent[] };

  constructor(session: SessionClient, options: PrinterOptions) {
    this.#session = session;
    this.printer = new Printer(options);
  }

  async during<T>(work: () => Promise<T>): Promise<T> {
    this.printer.progress.start(() => !this.#asking && !this.printer.isMidLine);
    const looking = setInterval(() => void this.#tellOfStall(), STALL_CHECK_MS).unref();
    try {
      return await work();
    } finally {
      clearInterval(looking);
      this.#pending.clear();
      this.#asking?.controller.abort();
      for (const event of this.#asking?.held.splice(0) ?? []) this.printer.print(event);
      this.printer.progress.stop();
      this.printer.endLine();
    }
  }

  /** A stall that began before this display, or that no worker is up to report, has no event to show. */
  async #tellOfStall(): Promise<void> {
    if (Date.now() - this.#lastEventAt < STALL_CHECK_MS) return;
    const stalled = await projectClient()
      .then(async (client) => (await client.find(this.#session.sessionId))?.stalled)
      .catch(() => undefined);
    if (stalled && !this.#asking) this.printer.noteStall(stalled.reason);
  }

  readonly show = (event: SessionEvent): void => {
    this.#lastEventAt = Date.now();
    if (this.#asking) this.#asking.held.push(event);
    else this.printer.print(event);
    if (event.type === 'approval:requested') this.offer(event.approval);
    if (event.type !== 'approval:resolved') return;
    this.#pending.delete(event.approvalId);
    if (this.#asking?.id === event.approvalId) this.#asking.controller.abort();
  };

  offer(approval: PendingApproval): void {
    if (this.#pending.has(approval.id)) return;
    this.#pending.set(approval.id, approval);
    if (process.stdin.isTTY && process.stderr.isTTY) void this.#ask();
    else
      this.printer.note(
        `${describeApproval(approval)}\n  ${approveCommand(this.#session.sessionId, approval)}`,
        'yellow',
      );
  }

  async #ask(): Promise<void> {
    const [approval] = this.#pending.values();
    if (this.#asking || !approval) return;
    const { controller, held } = (this.#asking = {
      id: approval.id,
      controller: new AbortController(),
      held: [] as SessionEvent[],
    });
    this.printer.note(describeApproval(approval), 'yellow');
    const decision = await askInPlace(approval, controller.signal);
    this.#pending.delete(approval.id);
    this.#asking = undefined;
    if (!decision)
      this.printer.note(
        controller.signal.aborted
          ? 'It is no longer pending.'
          : `Answer it with: ${approveCommand(this.#session.sessionId, approval)}`,
      );
    for (const event of held.splice(0)) this.printer.print(event);
    if (decision) {
      this.#session.approve(approval.id, decision).catch((error: LonghaulError) => {
        this.printer.note(messageOf(error), 'red');
        if (error.code === 'INVALID_INPUT') this.offer(approval);
      });
    }
    await this.#ask();
  }
}
