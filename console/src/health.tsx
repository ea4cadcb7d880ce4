import type { Session } from './api.js';

const isBetweenTurns = (state: Session['state']) => state === 'idle' || state === 'closed';

export const hasFailed = ({ state, last }: Session) => last?.status === 'failed' && isBetweenTurns(state);

/** Badges for a session that cannot go on, or whose last turn did not finish. */
export function HealthBadges({ state, last, stalled }: Session) {
  return (
    <>
      {stalled && (
        <span class="badge error" title={stalled.reason}>
          stalled
        </span>
      )}
      {isBetweenTurns(state) && last && last.status !== 'ok' && (
        <span class={last.status === 'failed' ? 'badge error' : 'badge'} title={last.error?.message}>
          {last.status}
        </span>
      )}
    </>
  );
}

/** Why the session cannot go on, or why its last turn failed. */
export function problemOf(session: Session): string | undefined {
  const { last, stalled } = session;
  if (stalled) return `Stalled since ${new Date(stalled.since).toLocaleString()}: ${stalled.reason}`;
  return hasFailed(session) ? `The last turn failed: ${last?.error?.message ?? 'no reason was given.'}` : undefined;
}
