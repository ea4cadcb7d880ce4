import { fstatSync } from 'node:fs';
import type { SessionEvent } from '../core/events.js';
import { textOf } from '../core/messages.js';
import { oneLine } from '../core/text.js';
import { note, plain } from './terminal.js';

/** Shows a session's events: the answer on standard output, everything else on standard error. */
export class Printer {
  readonly #toolNames = new Map<string, string>();
  /** Nobody watches a file, so it gets each step's text only when that step is committed. */
  readonly #holdsText = fstatSync(1).isFile();
  /** The text of the step under way, by part. */
  readonly #texts = new Map<string, string>();
  #midLine = false;

  readonly print = (event: SessionEvent): void => {
    switch (event.type) {
      case 'text:delta':
        return this.#text(event.partId, plain(event.delta));
      case 'part:start':
        if (event.part.type === 'action') this.#toolNames.set(event.part.id, event.part.detail.name);
        if (event.part.type === 'compaction') this.#note('Compacting the conversation…');
        return;
      case 'action:running':
        return this.#note(
          `→ ${this.#nameOf(event)} ${oneLine(JSON.stringify(event.parameters ?? event.input ?? {}), 100)}`,
        );
      case 'action:complete':
        return this.#note(`← ${this.#nameOf(event)} ${oneLine(textOf(event.result.content), 100)}`);
      case 'action:error':
        return this.#note(`✗ ${this.#nameOf(event)} ${oneLine(event.error.message)}`, 'yellow');
      case 'step:reset':
        return this.#reset(event);
      case 'step:end':
      case 'turn:end':
        if (this.#holdsText) this.#write([...this.#texts.values()].join(''));
        this.#texts.clear();
        return this.endLine();
    }
  };

  endLine(): void {
    if (this.#midLine) this.#write('\n');
  }

  #nameOf = ({ partId }: { partId: string }) => this.#toolNames.get(partId) ?? 'tool';

  #text(partId: string, text: string): void {
    this.#texts.set(partId, (this.#texts.get(partId) ?? '') + text);
    if (!this.#holdsText) this.#write(text);
  }

  #reset({ partIds, reason, retryInMs }: Extract<SessionEvent, { type: 'step:reset' }>): void {
    const voided = partIds.filter((id) => this.#texts.delete(id));
    if (voided.length && !this.#holdsText) this.#write(' [cut off: disregard]\n');
    if (retryInMs === undefined) return;
    this.#note(`${reason} Trying again${retryInMs ? ` in ${Math.ceil(retryInMs / 1000)} s` : ''}.`, 'yellow');
  }

  #write(text: string): void {
    if (!text) return;
    process.stdout.write(text);
    this.#midLine = !text.endsWith('\n');
  }

  #note(...args: Parameters<typeof note>): void {
    this.endLine();
    note(...args);
  }
}
