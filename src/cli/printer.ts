import { fstatSync } from 'node:fs';
import type { TurnEvent } from '../core/events.js';
import { textOf } from '../core/messages.js';
import { oneLine } from '../core/text.js';
import { ProgressLine } from './progress.js';
import { formatDuration, plain, styled, type Style } from './terminal.js';

export interface PrinterOptions {
  /** `live`: the answer on standard output, the rest on standard error. `notes`: no answer. `record`: all on standard output. */
  mode: 'live' | 'notes' | 'record';
  showsUser?: boolean;
}

export class Printer {
  readonly progress = new ProgressLine();
  readonly #options: PrinterOptions;
  readonly #toolNames = new Map<string, string>();
  /** Nobody watches a file or a record, so it gets a reply's text only when that can no longer be void. */
  readonly #holdsText: boolean;
  /** The text of the reply under way, by part. */
  readonly #texts = new Map<string, string>();
  #midLine = false;
  /** The last reason that was printed for a wait. */
  #lastReason?: string;

  constructor(options: PrinterOptions) {
    this.#options = options;
    this.#holdsText = options.mode === 'record' || fstatSync(1).isFile();
  }

  get isMidLine(): boolean {
    return this.#midLine && process.stdout.isTTY;
  }

  /** Says nothing if that reason has just been printed, as the failures of a model request are one by one. */
  noteStall(reason: string): void {
    if (this.#lastReason && reason.endsWith(this.#lastReason)) return;
    this.#lastReason = reason;
    this.note(reason, 'yellow');
  }

  /** `path` names the calls whose sub-agents the event comes from. */
  print(event: TurnEvent, path: string[] = []): void {
    const key = [...path, 'partId' in event ? event.partId : ''].join();
    const name = this.#toolNames.get(key) ?? 'tool';
    const note = (line: string, style?: Style) => this.note('  '.repeat(path.length) + line, style);
    this.progress.update(event, name, path.length);
    switch (event.type) {
      case 'action:child-event':
        return this.print(event.event, [...path, event.partId]);
      case 'turn:user':
        if (path.length || !this.#options.showsUser) return;
        return note(
          `> ${event.turn.parts.map((part) => (part.type === 'text' ? part.text : part.type === 'file' ? `[${part.file.name}]` : '')).join(' ')}`,
          'yellow',
        );
      case 'text:delta':
        if (!path.length) this.#text(event.partId, plain(event.delta));
        return;
      case 'part:start':
        if (event.part.type === 'action') this.#toolNames.set([...path, event.part.id].join(), event.part.detail.name);
        if (event.part.type === 'compaction') note('Compacting the conversation…');
        if (event.part.type === 'steer') note(`> ${event.part.text}`, 'yellow');
        return;
      case 'action:running':
        // A provider's own tool runs while its reply can still be lost.
        if (event.parameters) this.flush();
        return note(`→ ${name} ${oneLine(JSON.stringify(event.parameters ?? event.input ?? {}), 100)}`);
      case 'action:complete':
        this.#toolNames.delete(key);
        return note(`← ${name} ${oneLine(textOf(event.result.content), 100)}`);
      case 'action:error':
        this.flush();
        return note(`✗ ${name} ${oneLine(event.error.message)}`, 'yellow');
      case 'compaction:error':
        return note(`Compaction failed: ${oneLine(event.error)}`, 'yellow');
      case 'notice':
        if (event.kind === 'stalled') return this.noteStall(event.message);
        return note([event.cause, event.message].filter(Boolean).join(' '), 'yellow');
      case 'error':
        if (this.#options.showsUser) note(`Failed: ${event.error.message}`, 'red');
        return;
      case 'step:reset': {
        this.#lastReason = event.reason;
        const voided = path.length ? [] : event.partIds.filter((id) => this.#texts.delete(id));
        if (voided.length && !this.#holdsText) this.#write(' [cut off: disregard]\n');
        const wait = event.retryInMs ? ` in ${formatDuration(Math.max(1000, event.retryInMs))}` : '';
        if (event.retryInMs !== undefined) note(`${event.reason} Trying again${wait}.`, 'yellow');
        return;
      }
      case 'approval:requested':
      case 'step:end':
      case 'turn:end':
        if (!path.length) this.flush();
    }
  }

  flush(): void {
    if (this.#holdsText) this.#write([...this.#texts.values()].join(''));
    this.#texts.clear();
    this.endLine();
  }

  endLine(): void {
    this.progress.erase();
    if (this.#midLine) this.#write('\n');
  }

  note(line: string, style: Style = 'dim'): void {
    const stream = this.#options.mode === 'record' ? process.stdout : process.stderr;
    this.endLine();
    stream.write(`${styled(line, style, stream)}\n`);
  }

  #text(partId: string, text: string): void {
    this.#texts.set(partId, (this.#texts.get(partId) ?? '') + text);
    if (!this.#holdsText) this.#write(text);
  }

  #write(text: string): void {
    if (!text || this.#options.mode === 'notes') return;
    this.progress.erase();
    process.stdout.write(text);
    this.#midLine = !text.endsWith('\n');
  }
}
