import { useState } from 'preact/hooks';
import { formatUsage } from '../../src/core/usage.js';
import { ApiError, post, sessionPath, useAction, usePolled, type Info, type Session } from './api.js';
import { ApprovalList } from './approval-list.js';
import { ApprovalCard } from './approvals.js';
import { Chart } from './chart.js';
import { Composer, randomId } from './composer.js';
import { useFeed, type Feed } from './feed.js';
import { hasFailed, HealthBadges, problemOf } from './health.js';
import { sessionLink } from './routes.js';
import { TranscriptView } from './transcript.js';

const HINTS = {
  stop: 'End the turn after its current tool calls',
  cancel: 'Abort the turn at once',
  clear: 'Drop the queued messages',
  compact: 'Summarise the conversation',
  fork: 'Copy the conversation to a new session',
};

interface Answer {
  stopped?: boolean;
  cleared?: number;
  compacted?: boolean;
  recorded?: true;
  sessionId?: string;
}

function wordsFor({ stopped, cleared, compacted, recorded }: Answer): string {
  if (recorded) return 'Recorded. It takes effect when a worker is up.';
  if (stopped !== undefined) return stopped ? 'Stop requested.' : 'No turn is running.';
  if (cleared !== undefined) return `Cleared ${cleared} from the queue.`;
  return compacted === false ? 'This agent has no compaction.' : '';
}

function approvalsIn({ transcript }: Feed) {
  const turn = transcript.turns.findLast(({ owner }) => owner === 'agent');
  return turn?.parts.slice(-1000).flatMap((part) => (part.type === 'action' && part.detail.approvals) || []) ?? [];
}

function OpenSession({ session, info }: { session: Session; info?: Info }) {
  const { sessionId, agent, parent, state, usage } = session;
  const feed = useFeed(sessionId, session.events);
  const [run, error] = useAction();
  const [status, setStatus] = useState('');
  const problem = problemOf(session);
  const path = sessionPath(sessionId);
  const control = (name: string) =>
    run(async () => {
      const answer = await post<Answer>(`${path}/${name}`);
      setStatus(wordsFor(answer));
      if (answer.sessionId) location.hash = sessionLink(answer.sessionId);
    });
  const deliver = (route: string) => async (message: string, id: string) => {
    await post(`${path}/${route}`, { message, id });
    setStatus(route === 'messages' && !['idle', 'closed'].includes(state) ? 'Queued behind the running turn.' : '');
  };

  return (
    <div class="session">
      <header>
        <h2>{sessionId}</h2>
        <span class={`badge ${state}`}>{state}</span>
        <HealthBadges {...session} />
        <span>
          {agent ?? 'inline agent'} · {formatUsage(usage)}
        </span>
        {parent && <a href={sessionLink(parent)}>Parent</a>}
        {info?.temporalUi && (
          <a
            target="_blank"
            rel="noreferrer"
            href={`${info.temporalUi}/namespaces/${encodeURIComponent(info.namespace)}/workflows/${encodeURIComponent(sessionId)}`}
          >
            Temporal UI ↗
          </a>
        )}
        {problem && (
          <p class="problem" role="alert">
            {problem}
          </p>
        )}
        {hasFailed(session) && (
          <button title="Carry the failed turn on from its last finished step" onClick={() => control('retry')}>
            Retry
          </button>
        )}
      </header>
      <Chart steps={feed.steps} />
      <TranscriptView feed={feed} />
      <ApprovalList
        waiting={approvalsIn(feed).map((approval) => ({
          key: approval.id,
          tool: approval.tool,
          card: <ApprovalCard sessionId={sessionId} approval={approval} />,
        }))}
      />
      <Composer actions={{ Send: deliver('messages'), Steer: deliver('steer') }}>
        {Object.entries(HINTS).map(([name, hint]) => (
          <button key={name} title={hint} onClick={() => control(name)}>
            {name[0]!.toUpperCase() + name.slice(1)}
          </button>
        ))}
        <span role="status" class={error && 'problem'}>
          {error ?? status}
        </span>
      </Composer>
    </div>
  );
}

export function SessionPage({ id, info }: { id: string; info?: Info }) {
  const { data, error } = usePolled<Session>(sessionPath(id));
  const isDeleted = error instanceof ApiError && error.status === 404;
  return data && !isDeleted ? (
    <OpenSession key={id} session={data} info={info} />
  ) : (
    <p class="page" role="status">
      {error?.message ?? 'Loading…'}
    </p>
  );
}

export function NewSession({ agents }: { agents: string[] }) {
  const [typed, setAgent] = useState<string>();
  const [sessionId] = useState(`s-${randomId().slice(0, 10)}`);
  const agent = typed ?? agents[0] ?? '';
  const start = async (message: string, id: string) => {
    await post(`${sessionPath(sessionId)}/messages`, { agent, message, id });
    location.hash = sessionLink(sessionId);
  };
  return (
    <div class="page">
      <h2>New session</h2>
      <label>
        Agent{' '}
        {agents.length ? (
          <select value={agent} onChange={(event) => setAgent(event.currentTarget.value)}>
            {agents.map((name) => (
              <option key={name}>{name}</option>
            ))}
          </select>
        ) : (
          <input value={agent} onInput={(event) => setAgent(event.currentTarget.value)} />
        )}
      </label>
      <Composer actions={{ Send: start }} />
    </div>
  );
}
