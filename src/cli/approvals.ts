import { createInterface } from 'node:readline/promises';
import { isRecord } from '../core/json.js';
import { ASK_USER, type Decision, type PendingApproval } from '../core/protocol.js';
import { visibleJson } from '../core/text.js';
import { note, plain, shellWord } from './terminal.js';

/** The whole input: nobody can approve what they have not been shown. */
export function describeApproval({ tool, input, deadline }: PendingApproval): string {
  const choices = Array.isArray(input.choices) ? ` (${input.choices.join(' / ')})` : '';
  const what =
    tool === ASK_USER
      ? `Question: ${String(input.question)}${choices}`
      : `Approval needed: ${tool} ${visibleJson(input)}`;
  return plain(deadline ? `${what} (until ${deadline})` : what);
}

export function approveCommand(sessionId: string, { id, tool }: PendingApproval): string {
  return `longhaul approve ${shellWord(sessionId)} ${id}${tool === ASK_USER ? ' --answer "…"' : ''}`;
}

export function parseInput(text: string): Record<string, unknown> | undefined {
  try {
    const input: unknown = JSON.parse(text);
    return isRecord(input) ? input : undefined;
  } catch {
    return undefined;
  }
}

/** Reads one line from the terminal. Nothing means that its input has ended, or that the signal was aborted. */
export async function prompt(question: string, signal?: AbortSignal, draft = ''): Promise<string | undefined> {
  const lines = createInterface({ input: process.stdin, output: process.stderr });
  lines.on('SIGINT', () => (lines.close(), process.emit('SIGINT')));
  const closed = new Promise<undefined>((resolve) => lines.once('close', () => resolve(undefined)));
  const answer = lines.question(question, { signal }).catch(() => undefined);
  lines.write(draft);
  return Promise.race([answer, closed]).finally(() => lines.close());
}

export async function askInPlace(approval: PendingApproval, signal: AbortSignal): Promise<Decision | undefined> {
  for (;;) {
    const answer = (
      await prompt(approval.tool === ASK_USER ? 'Your answer: ' : 'Allow? [y]es, [n]o, [e]dit: ', signal)
    )?.trim();
    if (answer === undefined) return;
    if (approval.tool === ASK_USER && answer) return { approved: true, reason: answer };
    if (/^y(es)?$/i.test(answer)) return { approved: true };
    if (/^no?$/i.test(answer))
      return { approved: false, reason: (await prompt('Why? (optional) ', signal)) || undefined };
    if (!/^e(dit)?$/i.test(answer)) continue;
    const input = parseInput((await prompt('Input: ', signal, visibleJson(approval.input))) ?? '');
    if (input) return { approved: true, input };
    note('That is not a JSON object.', 'yellow');
  }
}
