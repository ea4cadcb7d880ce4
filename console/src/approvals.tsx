import { useState } from 'preact/hooks';
import { ASK_USER } from '../../src/core/protocol.js';
import { visibleJson } from '../../src/core/text.js';
import type { PendingApproval } from '../../src/events.js';
import { post, sessionPath, useAction, type Session } from './api.js';
import { ApprovalList } from './approval-list.js';
import { sessionLink } from './routes.js';

export function ApprovalCard({ sessionId, approval }: { sessionId: string; approval: PendingApproval }) {
  const { id, tool, input, deadline, truncated } = approval;
  const shown = visibleJson(input, 2);
  // An input that came cut can come whole later, so only what was typed counts as an edit.
  const [typed, setEdited] = useState<string>();
  const edited = typed ?? shown;
  const [reason, setReason] = useState('');
  const [run, error] = useAction();
  const isQuestion = tool === ASK_USER;
  const decide = (approved: boolean) =>
    run(async () => {
      const changed = approved && edited !== shown ? (JSON.parse(edited) as object) : undefined;
      await post(`${sessionPath(sessionId)}/approve`, { id, approved, reason: reason || undefined, input: changed });
    });

  // Nobody should approve an input that they have not seen whole.
  if (truncated)
    return (
      <p class="approval">
        {tool} has a long input. <a href={sessionLink(sessionId)}>Read it in the session.</a>
      </p>
    );
  const choices = Array.isArray(input.choices) ? ` (${input.choices.join(' / ')})` : '';
  return (
    <form
      class="approval"
      aria-label={`Approval: ${tool}`}
      onSubmit={(event) => (event.preventDefault(), isQuestion && void decide(true))}
    >
      <b>{isQuestion ? `${String(input.question)}${choices}` : `Allow ${tool}?`}</b>
      {deadline && <small> Denied at {new Date(deadline).toLocaleString()}</small>}
      {!isQuestion && (
        <textarea
          aria-label="Input"
          rows={Math.min(8, shown.split('\n').length)}
          value={edited}
          onInput={(event) => setEdited(event.currentTarget.value)}
        />
      )}
      <div class="controls">
        <input
          aria-label={isQuestion ? 'Answer' : 'Reason'}
          placeholder={isQuestion ? 'Your answer' : 'Reason (optional)'}
          value={reason}
          onInput={(event) => setReason(event.currentTarget.value)}
        />
        <button type="button" class="primary" onClick={() => decide(true)}>
          {isQuestion ? 'Answer' : 'Approve'}
        </button>
        <button type="button" onClick={() => decide(false)}>
          Deny
        </button>
      </div>
      {error && (
        <p role="alert" class="problem">
          {error}
        </p>
      )}
    </form>
  );
}

export function Inbox({ waiting }: { waiting: Session[] }) {
  const cards = waiting.flatMap(({ sessionId, title, pendingApprovals }) =>
    pendingApprovals.map((approval) => ({
      key: `${sessionId} ${approval.id}`,
      tool: approval.tool,
      card: (
        <section>
          <h3>
            <a href={sessionLink(sessionId)}>{sessionId}</a> <small>{title}</small>
          </h3>
          <ApprovalCard sessionId={sessionId} approval={approval} />
        </section>
      ),
    })),
  );
  return (
    <div class="page">
      <h2>Approvals</h2>
      <ApprovalList waiting={cards} />
      {!cards.length && <p>Nothing is waiting for you.</p>}
    </div>
  );
}
