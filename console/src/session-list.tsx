import { useState } from 'preact/hooks';
import { SESSION_STATES } from '../../src/core/protocol.js';
import { formatCost } from '../../src/core/usage.js';
import { usePolled, type Session } from './api.js';
import { HealthBadges } from './health.js';
import { sessionLink } from './routes.js';

interface Filters {
  state: string;
  agent: string;
}

function Row({ session, selected }: { session: Session; selected?: string }) {
  const { sessionId, agent = 'inline', state, title, usage } = session;
  return (
    <li>
      <a href={sessionLink(sessionId)} aria-current={sessionId === selected ? 'page' : undefined}>
        <span class="title">{title ?? sessionId}</span>
        <small>
          <span class={`badge ${state}`}>{state}</span> <HealthBadges {...session} /> {agent} · {sessionId}
          {usage.cost !== undefined && ` · ${formatCost(usage.cost)}`}
        </small>
      </a>
    </li>
  );
}

function Page({ filters, cursor, selected }: { filters: Filters; cursor?: string; selected?: string }) {
  const query = new URLSearchParams(Object.entries({ ...filters, cursor: cursor ?? '' }).filter(([, value]) => value));
  const { data } = usePolled<{ sessions: Session[]; cursor?: string }>(`sessions?${query.toString()}`);
  const [showsMore, showMore] = useState(false);
  return (
    <>
      {data?.sessions.length === 0 && <li>No sessions.</li>}
      {data?.sessions.map((session) => (
        <Row key={session.sessionId} session={session} selected={selected} />
      ))}
      {data?.cursor &&
        (showsMore ? (
          <Page filters={filters} cursor={data.cursor} selected={selected} />
        ) : (
          <li>
            <button onClick={() => showMore(true)}>Older sessions</button>
          </li>
        ))}
    </>
  );
}

export function SessionList({ selected }: { selected?: string }) {
  const [filters, setFilters] = useState<Filters>({ state: '', agent: '' });
  return (
    <nav aria-label="Sessions">
      <div class="controls">
        <select aria-label="State" onChange={(event) => setFilters({ ...filters, state: event.currentTarget.value })}>
          <option value="">Any state</option>
          {SESSION_STATES.map((state) => (
            <option key={state}>{state}</option>
          ))}
        </select>
        <input
          aria-label="Filter by agent"
          placeholder="Any agent"
          onInput={(event) => setFilters({ ...filters, agent: event.currentTarget.value.trim() })}
        />
      </div>
      <ul>
        <Page filters={filters} selected={selected} />
      </ul>
    </nav>
  );
}
