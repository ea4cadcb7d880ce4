import { useEffect, useLayoutEffect, useRef, useState } from 'preact/hooks';
import type { Feed } from './feed.js';
import { rowsOf, RowView, type Row } from './parts.js';

const BLOCK_ROWS = 40;
const GUESSED_ROW_PX = 40;
const NEAR_END_PX = 60;

/** Rows exist only near the viewport. Elsewhere a block is an empty box of the height that it last had. */
function Block({ rows, isLast }: { rows: Row[]; isLast: boolean }) {
  const box = useRef<HTMLDivElement>(null);
  const [height, setHeight] = useState<number | undefined>(isLast ? undefined : rows.length * GUESSED_ROW_PX);
  useEffect(() => {
    const element = box.current!;
    const onChange = (entries: IntersectionObserverEntry[]) =>
      setHeight(entries.at(-1)!.isIntersecting ? undefined : element.offsetHeight);
    const observer = new IntersectionObserver(onChange, { root: element.closest('.transcript'), rootMargin: '1500px' });
    observer.observe(element);
    return () => observer.disconnect();
  }, []);
  const isShown = isLast || height === undefined;
  return (
    <div ref={box} class="block" style={{ height: isShown ? 'auto' : `${height}px` }}>
      {isShown && rows.map((row) => <RowView {...row} key={row.key} />)}
    </div>
  );
}

export function TranscriptView({ feed }: { feed: Feed }) {
  const scroller = useRef<HTMLElement>(null);
  const atEnd = useRef(true);
  const lastTop = useRef(0);
  const followEnd = () => atEnd.current && scroller.current!.scrollTo(0, scroller.current!.scrollHeight);
  useLayoutEffect(() => void followEnd());
  useEffect(() => {
    const observer = new ResizeObserver(followEnd);
    for (const element of [scroller.current!, scroller.current!.firstElementChild!]) observer.observe(element);
    return () => observer.disconnect();
  }, []);
  // Only scrolling up lets go of the end: content that grows also moves it out of view.
  const onScroll = () => {
    const { scrollHeight, scrollTop, clientHeight } = scroller.current!;
    atEnd.current =
      scrollHeight - scrollTop - clientHeight < NEAR_END_PX || (atEnd.current && scrollTop >= lastTop.current);
    lastTop.current = scrollTop;
  };
  // The browser animates these keys, and falls short when blocks change height on the way.
  const onKeyDown = (event: KeyboardEvent) => {
    if (event.key !== 'Home' && event.key !== 'End') return;
    event.preventDefault();
    atEnd.current = event.key === 'End';
    scroller.current!.scrollTo(0, atEnd.current ? scroller.current!.scrollHeight : 0);
  };

  const rows = rowsOf(feed.transcript.turns);
  const count = Math.ceil(rows.length / BLOCK_ROWS);
  return (
    <section
      class="transcript"
      aria-label="Transcript"
      tabIndex={0}
      ref={scroller}
      onScroll={onScroll}
      onKeyDown={onKeyDown}
    >
      <div>
        {!feed.isWhole && <p class="ending">Loading earlier steps…</p>}
        {Array.from({ length: count }, (_, index) => (
          <Block
            key={`${feed.isWhole} ${index}`}
            rows={rows.slice(index * BLOCK_ROWS, (index + 1) * BLOCK_ROWS)}
            isLast={index >= count - 2}
          />
        ))}
      </div>
    </section>
  );
}
