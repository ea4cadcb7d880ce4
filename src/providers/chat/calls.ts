import type { Json } from '../../core/json.js';
import type { StreamEvent } from '../../core/provider.js';

export interface CallFragment {
  index?: number | null;
  id?: string | null;
  function?: { name?: string | null; arguments?: string | object | null } | null;
  /** Gemini's signature. */
  extra_content?: Json;
}

interface Call {
  index: number;
  id?: string;
  name?: string;
  arguments: string;
}

function isWholeObject(text: string): boolean {
  try {
    return text.trimEnd().endsWith('}') && Boolean(JSON.parse(text));
  } catch {
    return false;
  }
}

/** Sorts fragments into calls, although servers leave out, repeat or blank their indexes, ids and names. */
export class CallAssembler {
  readonly #calls: Call[] = [];
  readonly #byPosition = new Map<number, Call>();

  /** `firstIndex` is the index of the first call among the parts of the reply. */
  constructor(readonly firstIndex: number) {}

  get any(): boolean {
    return this.#calls.some((call) => call.name);
  }

  *add(fragment: CallFragment): Iterable<StreamEvent> {
    const { name, arguments: given } = fragment.function ?? {};
    const text = typeof given === 'string' ? given : given ? JSON.stringify(given) : '';
    const call = this.#callOf(fragment, text);
    const { index } = call;
    const opens = name && !call.name;
    call.id ||= fragment.id ?? undefined;
    call.arguments += text;
    if (opens) {
      call.name = name;
      yield { type: 'tool-call', index, id: call.id, name };
    }
    if (!call.name) return;
    const delta = opens ? call.arguments : text;
    if (delta) yield { type: 'tool-arguments', index, delta };
    if (fragment.extra_content) yield { type: 'continuity', index, data: { extra_content: fragment.extra_content } };
  }

  #callOf({ index: position, id, function: called }: CallFragment, text: string): Call {
    const known =
      typeof position === 'number'
        ? this.#byPosition.get(position)
        : (this.#calls.findLast((call) => id && call.id === id) ?? this.#calls.at(-1));
    if (known) {
      const newId = id && id !== known.id;
      const another = called?.name && known.name && (newId || (text.startsWith('{') && isWholeObject(known.arguments)));
      if (!another) return known;
    }
    const call = { index: this.firstIndex + this.#calls.length, arguments: '' };
    this.#calls.push(call);
    if (typeof position === 'number') this.#byPosition.set(position, call);
    return call;
  }
}
