import type { ActionPart, Annotation, PartEvent, Turn, TurnEvent, TurnPart } from './events.js';
import { addUsage, noUsage } from './usage.js';

type PartOf<Type> = Extract<TurnPart, { type: Type }>;
type ActionEvent = Extract<PartEvent, { type: `action:${string}` }>;

interface IndexedTurn {
  turn: Turn;
  parts: Map<string, TurnPart>;
  annotations: Map<string, Annotation>;
  /** Parts that a `step:reset` removed. The lost attempt may still be writing to them. */
  voided: Set<string>;
}

/**
 * Reduces a session's events to its turns. Turns and parts change in place, so that an event costs the same in a turn
 * of any length. They share nothing with the turns and events given.
 */
export class Transcript {
  readonly #turns: Turn[] = [];
  readonly #byId = new Map<string, IndexedTurn>();
  readonly #children = new WeakMap<ActionPart, Transcript>();
  #lastOffset = -1;

  constructor(turns: readonly Turn[] = []) {
    for (const turn of turns) this.#add(structuredClone(turn));
  }

  get turns(): readonly Turn[] {
    return this.#turns;
  }

  getTurn(id: string): Turn | undefined {
    return this.#byId.get(id)?.turn;
  }

  /** Ignores an event of unknown type, and one whose `offset` is not past the last one applied. */
  apply(event: TurnEvent & { offset?: number }): void {
    if (event.offset !== undefined) {
      if (event.offset <= this.#lastOffset) return;
      this.#lastOffset = event.offset;
    }
    this.#reduce(event);
  }

  #reduce(event: TurnEvent): void {
    switch (event.type) {
      case 'turn:user':
        if (!this.#byId.has(event.turn.id)) this.#add(structuredClone(event.turn));
        return;
      case 'turn:start': {
        // A failed turn starts again when it is retried.
        const { turn } = this.#turn(event);
        Object.assign(turn, { status: 'streaming', timing: { ...event.timing } });
        delete turn.error;
        return;
      }
      case 'turn:end': {
        const { status, usage, timing } = structuredClone(event);
        return settleParts(Object.assign(this.#turn(event).turn, { status, usage, timing }));
      }
      case 'error':
        this.#turn(event).turn.error = { ...event.error };
        return;
      case 'step:end': {
        const { turn } = this.#turn(event);
        turn.usage = addUsage(turn.usage ?? noUsage(), structuredClone(event.usage));
        return;
      }
      case 'step:reset':
        return voidParts(this.#turn(event), event.partIds);
      case 'part:start':
        return putPart(this.#turn(event), structuredClone(event.part));
      case 'annotation:start':
      case 'annotation:update':
        return putAnnotation(this.#turn(event), { status: 'running', ...structuredClone(event.annotation) });
      case 'annotation:end':
        return putAnnotation(this.#turn(event), { ...structuredClone(event.annotation), status: 'complete' });
      case 'notice': {
        // A session can stall outside any turn.
        const indexed = this.#byId.get(event.turnId);
        if (!indexed) return;
        const id = `notice.${indexed.annotations.size}`;
        return putAnnotation(indexed, { id, kind: event.kind, label: event.message, status: 'complete' });
      }
      default:
        return this.#reducePart(event);
    }
  }

  #reducePart(event: PartEvent & { turnId: string }): void {
    switch (event.type) {
      case 'text:delta':
        return this.#update(event, 'text', (part) => (part.text += event.delta), { type: 'text', text: '' });
      case 'text:citation':
        return this.#update(event, 'text', (part) => (part.citations ??= []).push({ ...event.citation }));
      case 'thinking:delta':
      case 'thinking:summary-delta': {
        const field = event.type === 'thinking:delta' ? 'text' : 'summary';
        const append = (part: PartOf<'thinking'>) => (part[field] = (part[field] ?? '') + event.delta);
        return this.#update(event, 'thinking', append, { type: 'thinking' });
      }
      case 'thinking:update':
        return this.#update(event, 'thinking', (part) => (part.redacted = event.redacted));
      case 'action:args-delta':
      case 'action:running':
      case 'action:progress':
      case 'action:complete':
      case 'action:error':
        return this.#update(event, 'action', (part) => updateAction(part, event));
      case 'action:child-event':
        return this.#update(event, 'action', (part) => this.#childrenOf(part).#reduce(event.event));
      case 'approval:requested':
        return this.#update(event, 'action', ({ detail }) => {
          // It is announced again if the workflow is reset.
          const others = detail.approvals?.filter(({ id }) => id !== event.approval.id) ?? [];
          detail.approvals = [...others, structuredClone(event.approval)];
        });
      case 'approval:resolved':
        return this.#update(
          event,
          'action',
          ({ detail }) => (detail.approvals = detail.approvals?.filter(({ id }) => id !== event.approvalId)),
        );
      case 'compaction:update':
        return this.#update(event, 'compaction', (part) => assignDefined(part, event.update));
      case 'compaction:complete':
        return this.#update(event, 'compaction', (part) =>
          assignDefined(part, { status: 'complete', summary: event.summary }),
        );
      case 'compaction:error':
        return this.#update(event, 'compaction', (part) =>
          assignDefined(part, { status: 'error', error: event.error }),
        );
    }
  }

  /** Changes the part that an event names. `missed` stands in for a part that started before the reader joined. */
  #update<Type extends TurnPart['type']>(
    event: { turnId: string; partId: string },
    type: Type,
    change: (part: PartOf<Type>) => unknown,
    missed?: Omit<PartOf<Type>, 'id'>,
  ): void {
    const indexed = this.#turn(event);
    const id = event.partId;
    if (missed && !indexed.parts.has(id) && !indexed.voided.has(id)) putPart(indexed, { id, ...missed } as TurnPart);
    const part = indexed.parts.get(id);
    if (part?.type === type) change(part as PartOf<Type>);
  }

  #childrenOf(action: ActionPart): Transcript {
    let children = this.#children.get(action);
    if (!children) {
      children = new Transcript();
      for (const turn of action.detail.children ?? []) children.#add(turn);
      action.kind = 'agent';
      action.detail.children = children.#turns;
      this.#children.set(action, children);
    }
    return children;
  }

  #turn({ turnId: id }: { turnId: string }): IndexedTurn {
    return this.#byId.get(id) ?? this.#add({ id, owner: 'agent', status: 'streaming', parts: [] });
  }

  #add(turn: Turn): IndexedTurn {
    const indexed = { turn, parts: byId(turn.parts), annotations: byId(turn.annotations), voided: new Set<string>() };
    this.#turns.push(turn);
    this.#byId.set(turn.id, indexed);
    return indexed;
  }
}

const byId = <Item extends { id: string }>(items: Item[] = []) => new Map(items.map((item) => [item.id, item]));

function assignDefined<Target extends object>(target: Target, fields: Partial<Target>): void {
  Object.assign(target, Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined)));
}

function putPart({ turn, parts }: IndexedTurn, part: TurnPart): void {
  const known = parts.get(part.id);
  turn.parts[known ? turn.parts.lastIndexOf(known) : turn.parts.length] = part;
  parts.set(part.id, part);
}

function voidParts({ turn, parts, voided }: IndexedTurn, ids: string[]): void {
  const lost = new Set(ids.filter((id) => parts.has(id)));
  for (const id of ids) {
    voided.add(id);
    parts.delete(id);
  }
  // A lost attempt wrote the newest parts, so only the tail is touched.
  const kept: TurnPart[] = [];
  while (lost.size) {
    const part = turn.parts.pop()!;
    if (!lost.delete(part.id)) kept.push(part);
  }
  for (const part of kept.reverse()) turn.parts.push(part);
}

function putAnnotation({ turn, annotations }: IndexedTurn, annotation: Annotation): void {
  const known = annotations.get(annotation.id);
  if (known) return assignDefined(known, annotation);
  annotations.set(annotation.id, annotation);
  (turn.annotations ??= []).push(annotation);
}

const isOpen = (action: ActionPart) => action.status === 'pending' || action.status === 'running';

function updateAction(action: ActionPart, event: ActionEvent): void {
  const { detail } = action;
  if (event.type === 'action:complete') {
    action.status = 'complete';
    detail.result = structuredClone(event.result);
  } else if (event.type === 'action:error') {
    action.status = event.error.type === 'interrupted' ? 'cancelled' : 'error';
    detail.result = { type: 'error', error: { ...event.error } };
  }
  // A lost attempt may still report on a call that has its outcome.
  if (!isOpen(action)) return;
  if (event.type === 'action:args-delta') {
    detail.pendingArguments = (detail.pendingArguments ?? '') + event.delta;
  } else if (event.type === 'action:running') {
    action.status = 'running';
    delete detail.pendingArguments;
    assignDefined(detail, structuredClone({ parameters: event.parameters, input: event.input }));
  } else if (event.type === 'action:progress') {
    const earlier = detail.result?.type === 'in-progress' ? detail.result.content : '';
    detail.result = { type: 'in-progress', content: earlier + event.chunk };
  }
}

/** Leaves nothing running in a turn that has ended, nor in its sub-agents. */
function settleParts(turn: Turn): void {
  for (const part of turn.parts) {
    if (part.type === 'compaction' && part.status === 'running') {
      part.status = 'error';
      part.error = 'The turn ended before the compaction did.';
    }
    if (part.type !== 'action') continue;
    if (isOpen(part)) part.status = 'cancelled';
    delete part.detail.approvals;
    for (const child of part.detail.children ?? []) {
      if (child.status === 'streaming') settleParts(Object.assign(child, { status: 'cancelled' }));
    }
  }
}
