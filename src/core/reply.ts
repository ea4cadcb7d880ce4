import type { TurnEventBody, TurnPart } from './events.js';
import { fingerprint, isRecord } from './json.js';
import { LIMITS } from './limits.js';
import type { AssistantPart, ToolCallPart } from './messages.js';
import type { StreamEvent } from './provider.js';
import { exceedsDepth } from './requests.js';

interface Slot<Part extends AssistantPart = AssistantPart> {
  id: string;
  part: Part;
  arguments: string;
  /** Readers learn of a part with its first content, so that empty blocks never show. */
  shown: boolean;
}

type PartOf<Type> = Extract<AssistantPart, { type: Type }>;

/** Folds a provider's stream into the parts of one reply, and tells readers about each change. */
export class ReplyBuilder {
  readonly #slots: Slot[] = [];
  readonly #byIndex = new Map<number, Slot>();
  readonly #idPrefix: string;
  readonly #emit: (event: TurnEventBody) => void;

  constructor(idPrefix: string, emit: (event: TurnEventBody) => void = () => {}) {
    this.#idPrefix = idPrefix;
    this.#emit = emit;
  }

  add(event: StreamEvent): void {
    switch (event.type) {
      case 'text': {
        // An empty part would come between the last one and the events that continue it.
        if (!event.delta && event.index === undefined) return;
        const slot = this.#slot(event.index, { type: 'text', text: '' });
        if (!event.delta) return;
        slot.part.text += event.delta;
        this.#show(slot);
        return this.#emit({ type: 'text:delta', partId: slot.id, delta: event.delta });
      }
      case 'citation': {
        const slot = this.#slot(event.index, { type: 'text', text: '' });
        (slot.part.citations ??= []).push(event.citation);
        this.#show(slot);
        return this.#emit({ type: 'text:citation', partId: slot.id, citation: event.citation });
      }
      case 'thinking':
        return this.#addThinking(event);
      case 'tool-call': {
        const part: ToolCallPart = { type: 'tool-call', id: event.id ?? '', name: event.name, parameters: {} };
        const slot = this.#open(event.index, part);
        this.#show(slot);
        return event.parameters && this.#addArguments(slot, JSON.stringify(event.parameters));
      }
      case 'tool-arguments': {
        const slot = this.#find(event.index, 'tool-call');
        return slot && this.#addArguments(slot, event.delta);
      }
      case 'provider-tool':
        return this.#addProviderTool(event);
      case 'continuity':
        (this.#byIndex.get(event.index) ?? this.#open<AssistantPart>(event.index, { type: 'opaque' })).part.continuity =
          event.data;
    }
  }

  /** Ends the reply. `callPartIds` are the ids under which readers know its tool calls, in order. */
  finish(): { content: AssistantPart[]; callPartIds: string[] } {
    const callIds = new Set<string>();
    const callPartIds: string[] = [];
    for (const { id, part, shown, arguments: text } of this.#slots) {
      if (part.type !== 'tool-call') {
        if (shown) this.#emit({ type: 'part:end', partId: id });
        continue;
      }
      // Some servers omit or repeat ids, and results are matched to calls by id. APIs want it short and plain.
      if (!part.id || callIds.has(part.id)) part.id = `call_${fingerprint(id)}`;
      callIds.add(part.id);
      callPartIds.push(id);
      Object.assign(part, parseArguments(text));
    }
    const content = this.#slots.filter(({ part, shown }) => shown || part.continuity !== undefined);
    return { content: content.map(({ part }) => part), callPartIds };
  }

  #addThinking({ index, delta, summary, redacted }: Extract<StreamEvent, { type: 'thinking' }>): void {
    const slot = this.#slot(index, { type: 'thinking' });
    if (delta || redacted) this.#show(slot);
    if (redacted) {
      slot.part.redacted = true;
      this.#emit({ type: 'thinking:update', partId: slot.id, redacted });
    }
    if (!delta) return;
    const field = summary ? 'summary' : 'text';
    slot.part[field] = (slot.part[field] ?? '') + delta;
    this.#emit({ type: summary ? 'thinking:summary-delta' : 'thinking:delta', partId: slot.id, delta });
  }

  #addArguments(slot: Slot, delta: string): void {
    slot.arguments += delta;
    if (delta) this.#emit({ type: 'action:args-delta', partId: slot.id, delta });
  }

  #addProviderTool({ index, id, name, input, output }: Extract<StreamEvent, { type: 'provider-tool' }>): void {
    const slot = this.#slot(index, { type: 'provider-tool', id, name });
    this.#show(slot);
    if (input !== undefined) {
      slot.part.input = input;
      this.#emit({ type: 'action:running', partId: slot.id, input });
    }
    if (output !== undefined) {
      slot.part.output = output;
      const content = typeof output === 'string' ? output : JSON.stringify(output);
      this.#emit({ type: 'action:complete', partId: slot.id, result: { type: 'success', content } });
    }
  }

  #find<Type extends AssistantPart['type']>(index: number | undefined, type: Type): Slot<PartOf<Type>> | undefined {
    const slot = index === undefined ? this.#slots.at(-1) : this.#byIndex.get(index);
    return slot?.part.type === type ? (slot as Slot<PartOf<Type>>) : undefined;
  }

  #slot<Type extends AssistantPart['type']>(index: number | undefined, empty: PartOf<Type> & { type: Type }) {
    return this.#find(index, empty.type as Type) ?? this.#open<PartOf<Type>>(index, empty);
  }

  #open<Part extends AssistantPart>(index: number | undefined, part: Part): Slot<Part> {
    const slot = { id: `${this.#idPrefix}.${this.#slots.length}`, part, arguments: '', shown: false };
    this.#slots.push(slot);
    if (index !== undefined) this.#byIndex.set(index, slot);
    return slot;
  }

  #show(slot: Slot): void {
    if (slot.shown) return;
    slot.shown = true;
    this.#emit({ type: 'part:start', part: emptyTurnPart(slot) });
  }
}

function emptyTurnPart({ id, part }: Slot): TurnPart {
  if (part.type === 'text') return { id, type: 'text', text: '' };
  if (part.type === 'thinking' || part.type === 'opaque') return { id, type: 'thinking' };
  const kind = part.type === 'tool-call' ? 'tool' : 'provider-tool';
  return { id, type: 'action', kind, status: 'pending', detail: { name: part.name } };
}

function parseArguments(text: string): Partial<ToolCallPart> {
  try {
    const parameters: unknown = JSON.parse(text.trim() || '{}') ?? {};
    if (isRecord(parameters) && !exceedsDepth(parameters, LIMITS.nesting)) return { parameters };
  } catch {}
  return { unparsedArguments: text };
}
