import { useEffect, useState } from 'preact/hooks';
import type { SessionStateName } from '../../src/core/protocol.js';
import type { PendingApproval, Stats } from '../../src/events.js';

export interface Session {
  sessionId: string;
  agent?: string;
  parent?: string;
  state: SessionStateName;
  title?: string;
  last?: { id: string; status: 'ok' | 'failed' | 'stopped' | 'cancelled'; error?: { code: string; message: string } };
  stalled?: { reason: string; since: string };
  pendingApprovals: PendingApproval[];
  usage: Stats;
  events: number;
  updatedAt: string;
}

export interface Info {
  hasWorker: boolean;
  agents: string[];
  namespace: string;
  temporalUi?: string;
}

export class ApiError extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

const TOKEN_KEY = 'longhaul-token';

export const saveToken = (token: string): void => localStorage.setItem(TOKEN_KEY, token.trim());
export const sessionPath = (id: string): string => `sessions/${encodeURIComponent(id)}`;

export async function request(path: string, init: RequestInit = {}): Promise<Response> {
  const token = localStorage.getItem(TOKEN_KEY);
  const response = await fetch(`v1/${path}`, { ...init, headers: token ? { authorization: `Bearer ${token}` } : {} });
  if (response.ok) return response;
  const body = (await response.json().catch(() => ({}))) as { error?: { message: string } };
  throw new ApiError(response.status, body.error?.message ?? `The gateway answered ${response.status}.`);
}

export async function post<T>(path: string, body: object = {}): Promise<T> {
  const answer = (await (await request(path, { method: 'POST', body: JSON.stringify(body) })).json()) as T;
  dispatchEvent(new Event('longhaul:changed'));
  return answer;
}

/** Reads a path now, every two seconds while the page is visible, and after anything is posted. */
export function usePolled<T>(path: string): { data?: T; error?: Error } {
  const [state, setState] = useState<{ path?: string; data?: T; error?: Error }>({});
  useEffect(() => {
    const stopped = new AbortController();
    let reading = false;
    const read = async () => {
      if (reading) return;
      reading = true;
      try {
        setState({ path, data: (await (await request(path, { signal: stopped.signal })).json()) as T });
      } catch (error) {
        if (!stopped.signal.aborted)
          setState((before) => ({ ...(before.path === path && before), path, error: error as Error }));
      }
      reading = false;
    };
    void read();
    const timer = setInterval(() => document.hidden || read(), 2000);
    addEventListener('longhaul:changed', read, { signal: stopped.signal });
    return () => (clearInterval(timer), stopped.abort());
  }, [path]);
  return state.path === path ? state : {};
}

/** Runs what a button asks for, and keeps its failure to show. */
export function useAction(): [run: (action: () => Promise<unknown>) => Promise<void>, error: string | undefined] {
  const [error, setError] = useState<string>();
  const run = (action: () => Promise<unknown>) =>
    action().then(
      () => setError(undefined),
      ({ message }: Error) => setError(message),
    );
  return [run, error];
}
