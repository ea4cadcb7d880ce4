import type { ComponentChildren } from 'preact';
import { useEffect, useLayoutEffect, useRef, useState } from 'preact/hooks';

/** Longer than a double click, and than the time it takes to notice that the page has changed. */
const SETTLE_MS = 600;
const SHOW_ANSWERED_MS = 5000;

export interface Waiting {
  key: string;
  tool: string;
  card: ComponentChildren;
}

/** One card's place. It keeps its height when the card has gone, and takes no click just after it has moved. */
function Slot({ tool, card, clear }: { tool: string; card?: ComponentChildren; clear: () => void }) {
  const box = useRef<HTMLDivElement>(null);
  const [top, setTop] = useState<number>();
  const [settledTop, setSettledTop] = useState<number>();
  useLayoutEffect(() => setTop(box.current!.offsetTop));
  useEffect(() => {
    const timer = setTimeout(() => setSettledTop(top), SETTLE_MS);
    return () => clearTimeout(timer);
  }, [top]);

  const isSettled = top !== undefined && top === settledTop;
  // The page still shows the card when this first runs without one.
  const height = card ? 'auto' : `${box.current?.getBoundingClientRect().height}px`;
  return (
    <div ref={box} class={isSettled ? 'slot' : 'slot settling'} style={{ height }}>
      {card ?? (
        <p class="answered" role="status">
          {tool} is no longer waiting. <button onClick={clear}>Hide answered</button>
        </p>
      )}
    </div>
  );
}

/**
 * Cards that stay where they were read, so that a click meant for one never lands on another: new ones come last, and
 * an answered one leaves its place empty.
 */
export function ApprovalList({ waiting }: { waiting: Waiting[] }) {
  const list = useRef<HTMLDivElement>(null);
  const [toolsByKey, setToolsByKey] = useState(new Map<string, string>());
  for (const { key, tool } of waiting) toolsByKey.set(key, tool);
  const cards = new Map(waiting.map(({ key, card }) => [key, card]));
  const clear = () => setToolsByKey(new Map([...toolsByKey].filter(([key]) => cards.has(key))));

  const isAllAnswered = toolsByKey.size > 0 && !waiting.length;
  useEffect(() => {
    if (!isAllAnswered) return;
    // The next card would take the first place, so not while the pointer rests here.
    const timer = setInterval(() => list.current?.matches(':hover') || setToolsByKey(new Map()), SHOW_ANSWERED_MS);
    return () => clearInterval(timer);
  }, [isAllAnswered]);

  return (
    <div class="approvals" ref={list}>
      {Array.from(toolsByKey, ([key, tool]) => (
        <Slot key={key} tool={tool} card={cards.get(key)} clear={clear} />
      ))}
    </div>
  );
}
