import type { ComponentChildren } from 'preact';
import { useState } from 'preact/hooks';
import { useAction } from './api.js';

interface Props {
  /** The first is what Enter does. Each gets an id that stays the same if it is tried again. */
  actions: Record<string, (message: string, id: string) => Promise<unknown>>;
  children?: ComponentChildren;
}

export const randomId = (): string =>
  Array.from(crypto.getRandomValues(new Uint8Array(8)), (byte) => byte.toString(16).padStart(2, '0')).join('');

export function Composer({ actions, children }: Props) {
  const [draft, setDraft] = useState({ text: '', id: '' });
  const [run, error] = useAction();
  const [first] = Object.keys(actions);
  const submit = (name: string) =>
    draft.text.trim() &&
    run(async () => {
      // Emptied at once, or what is typed during a slow send would join this message and repeat it.
      setDraft({ text: '', id: '' });
      try {
        await actions[name]!(draft.text, draft.id);
      } catch (failure) {
        setDraft((now) => (now.text ? { text: `${draft.text}\n${now.text}`, id: randomId() } : draft));
        throw failure;
      }
    });
  const onKeyDown = (event: KeyboardEvent) => {
    if (event.key !== 'Enter' || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    void submit(first!);
  };
  return (
    <div class="composer">
      <textarea
        aria-label="Message"
        placeholder="Message (Enter sends, Shift+Enter adds a line)"
        rows={2}
        value={draft.text}
        onKeyDown={onKeyDown}
        onInput={(event) => setDraft({ text: event.currentTarget.value, id: randomId() })}
      />
      <div class="controls">
        {Object.keys(actions).map((name) => (
          <button key={name} class={name === first ? 'primary' : ''} onClick={() => submit(name)}>
            {name}
          </button>
        ))}
        {children}
      </div>
      {error && (
        <p role="alert" class="problem">
          {error}
        </p>
      )}
    </div>
  );
}
