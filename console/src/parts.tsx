import type { ComponentChildren } from 'preact';
import { useState } from 'preact/hooks';
import { textOf } from '../../src/core/messages.js';
import { oneLine, shorten } from '../../src/core/text.js';
import { formatUsage } from '../../src/core/usage.js';
import type { ActionPart, Annotation, Turn, TurnPart } from '../../src/events.js';
import { RETRY_PREFIX } from './feed.js';
import { Markdown } from './markdown.js';

const LONGEST_RESULT = 200_000;

/** A part, an annotation, or without either the line that ends a turn. */
export interface Row {
  key: string;
  turn: Turn;
  part?: TurnPart;
  annotation?: Annotation;
}

export function rowsOf(turns: readonly Turn[]): Row[] {
  return turns.flatMap((turn) => {
    const rows: Row[] = turn.parts.map((part) => ({ key: `${turn.id} ${part.id}`, turn, part }));
    for (const annotation of turn.annotations ?? [])
      rows.push({ key: `${turn.id} note ${annotation.id}`, turn, annotation });
    return turn.owner === 'agent' && turn.status !== 'streaming' ? [...rows, { key: turn.id, turn }] : rows;
  });
}

/** Its content exists only while it is open. */
function Fold({
  summary,
  kind,
  opens,
  children,
}: {
  summary: ComponentChildren;
  kind: string;
  opens?: boolean;
  children: () => ComponentChildren;
}) {
  const [chosen, choose] = useState<boolean>();
  const open = chosen ?? !!opens;
  return (
    <details class={kind} open={open}>
      <summary onClick={(event) => (event.preventDefault(), choose(!open))}>{summary}</summary>
      {open && children()}
    </details>
  );
}

function Action({ part: { kind, status, detail } }: { part: ActionPart }) {
  const { name, result, children, approvals } = detail;
  const given = detail.parameters ?? detail.input;
  const state = approvals?.length ? 'waiting' : status;
  const output = result && (result.type === 'error' ? result.error.message : textOf(result.content));
  const summary = (
    <>
      <span class={`badge ${state}`}>{state}</span> <b>{kind === 'agent' ? `${name} (sub-agent)` : name}</b>{' '}
      <code>{oneLine(given === undefined ? (detail.pendingArguments ?? '') : JSON.stringify(given), 160)}</code>
    </>
  );
  return (
    <Fold kind="action" summary={summary} opens={kind === 'agent' && status === 'running'}>
      {() => (
        <>
          {children ? (
            <div class="nested">
              {rowsOf(children).map((row) => (
                <RowView {...row} key={row.key} />
              ))}
            </div>
          ) : (
            <pre>{given === undefined ? detail.pendingArguments : JSON.stringify(given, undefined, 2)}</pre>
          )}
          {output && <pre class={result.type === 'error' ? 'problem' : ''}>{shorten(output, LONGEST_RESULT)}</pre>}
        </>
      )}
    </Fold>
  );
}

function Ending({ status, error, usage }: Turn) {
  const how = error ? `Failed: ${error.message}` : status === 'cancelled' ? 'Cancelled' : 'Done';
  return <p class={error ? 'ending problem' : 'ending'}>{usage ? `${how} · ${formatUsage(usage)}` : how}</p>;
}

export function RowView({ turn, part, annotation }: Row) {
  if (annotation)
    return (
      <p class="annotation">
        <span class="badge">{annotation.kind}</span> {annotation.label}
      </p>
    );
  switch (part?.type) {
    case undefined:
      return <Ending {...turn} />;
    case 'steer':
      return (
        <p class="user">
          <small>Steer</small> {part.text}
        </p>
      );
    case 'file':
      return (
        <p class="user">
          <small>File</small> {part.file.name}
        </p>
      );
    case 'text':
      if (turn.owner === 'user') return <p class="user">{shorten(part.text, LONGEST_RESULT)}</p>;
      if (part.id.startsWith(RETRY_PREFIX)) return <p class="retry">{part.text}</p>;
      return <Markdown text={part.text} />;
    case 'thinking':
      return (
        <Fold kind="thinking" summary="Reasoning">
          {() => <Markdown text={part.text ?? part.summary ?? 'Hidden by the provider.'} />}
        </Fold>
      );
    case 'compaction': {
      const summary = {
        running: 'Compacting the conversation…',
        complete: 'Conversation compacted',
        error: 'Compaction failed',
      }[part.status];
      return (
        <Fold kind="compaction" summary={summary}>
          {() => <Markdown text={part.error ?? part.summary ?? ''} />}
        </Fold>
      );
    }
    case 'action':
      return <Action part={part} />;
  }
}
