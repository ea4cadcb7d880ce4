import { render } from 'preact';
import { ApiError, saveToken, usePolled, type Info, type Session } from './api.js';
import { Inbox } from './approvals.js';
import { useRoute } from './routes.js';
import { SessionList } from './session-list.js';
import { NewSession, SessionPage } from './session.js';
import './style.css';

function SignIn() {
  const onSubmit = (event: SubmitEvent) => {
    event.preventDefault();
    saveToken(new FormData(event.target as HTMLFormElement).get('token') as string);
    location.reload();
  };
  return (
    <form class="page" onSubmit={onSubmit}>
      <h1>Longhaul</h1>
      <p>
        Enter the gateway's token: <code>LONGHAUL_TOKEN</code>, or the file <code>.longhaul/token</code>.
      </p>
      <div class="controls">
        <input
          name="token"
          type="password"
          aria-label="Token"
          pattern="[ -~]+"
          title="A token has only ASCII characters."
          autoFocus
          required
        />
        <button class="primary">Sign in</button>
      </div>
    </form>
  );
}

const toMain = () => document.querySelector('main')?.focus();

function App() {
  const route = useRoute();
  const { data: info, error } = usePolled<Info>('info');
  const waiting = usePolled<{ sessions: Session[] }>('sessions?state=waiting&limit=1000').data?.sessions ?? [];
  if (error instanceof ApiError && error.status === 401) return <SignIn />;

  const id = route.get('session') ?? undefined;
  const count = waiting.reduce((total, { pendingApprovals }) => total + pendingApprovals.length, 0);
  const trouble = error
    ? `The gateway cannot be used: ${error.message}`
    : info?.hasWorker === false && 'No worker is running. Messages are kept until one starts: longhaul worker';
  return (
    <div class={route.size ? 'app' : 'app home'}>
      <header>
        <button class="skip" onClick={toMain}>
          Skip to content
        </button>
        <h1>
          <a href="#">Longhaul</a>
        </h1>
        <a href="#new">New session</a>
        <a href="#approvals">Approvals{count > 0 && <span class="badge waiting">{count}</span>}</a>
      </header>
      <p role="alert" class="trouble">
        {trouble}
      </p>
      <SessionList selected={id} />
      <main tabIndex={-1}>
        {id ? (
          <SessionPage id={id} info={info} />
        ) : route.has('approvals') ? (
          <Inbox waiting={waiting} />
        ) : (
          <NewSession agents={info?.agents ?? []} />
        )}
      </main>
    </div>
  );
}

/** The link that `longhaul dev` prints carries the token, which must not stay in the address bar. */
function takeToken(): boolean {
  const fragment = new URLSearchParams(location.hash.slice(1));
  if (!fragment.has('token')) return false;
  saveToken(fragment.get('token')!);
  fragment.delete('token');
  history.replaceState(undefined, '', `#${fragment.toString()}`);
  return true;
}

takeToken();
// Pasting that link over an open console changes only the fragment. Any other change is a new page for the keyboard.
addEventListener('hashchange', () => (takeToken() ? location.reload() : toMain()));
render(<App />, document.body);
