// What fits in an answer of the workflow. Long texts count in full, and are put back, or cut, as the answer leaves.
import { LIMITS } from './limits.js';
import { fullSizeOf, sizeOf } from './long-texts.js';
import type { Message } from './messages.js';
import type { Outcome, PendingApproval, SnapshotPage, SnapshotRequest } from './protocol.js';
import { shorten } from './text.js';

/** Cuts a response that is too large to travel inline. The store keeps all of it. */
export function fitOutcome(outcome: Outcome): Outcome {
  if (!outcome.ok || fullSizeOf(outcome.response) <= LIMITS.inlineAnswer) return outcome;
  if (sizeOf(outcome.response) <= LIMITS.inlineAnswer) return { ...outcome, truncated: true };
  const text = typeof outcome.response === 'string' ? outcome.response : JSON.stringify(outcome.response);
  return { ...outcome, response: shorten(text, LIMITS.inlineAnswer / 2), truncated: true };
}

/** Cuts ever shorter strings until the value fits. Gives nothing if it still does not. */
function fit<T>(value: T, size: number): T | undefined {
  for (let length = Math.floor(size / 2); length >= 16; length = Math.floor(length / 4)) {
    const text = JSON.stringify(value, (_key, item: unknown) =>
      typeof item === 'string' ? shorten(item, length) : item,
    );
    if (text.length <= size) return JSON.parse(text) as T;
  }
}

const fitMessage = (message: Message): Message => fit(message, LIMITS.inlineAnswer) ?? { ...message, content: [] };

/** Cuts each input to its share of so many characters. */
export function fitApprovals(approvals: PendingApproval[], size: number): PendingApproval[] {
  const share = size / approvals.length;
  return approvals.map((approval) =>
    fullSizeOf(approval.input) <= share
      ? approval
      : { ...approval, input: fit(approval.input, share) ?? {}, truncated: true },
  );
}

/** As many messages as fit in an answer: forwards from `from` if it is given, else backwards from the end. */
export function pageOf(all: Message[], range: SnapshotRequest): Omit<SnapshotPage, 'sessionId'> {
  const total = all.length;
  const end = Math.min(range.to ?? total, total);
  const forwards = range.from !== undefined;
  const start = Math.min(range.from ?? 0, end);
  const taken: Message[] = [];
  let size = 0;
  for (let count = 0; count < end - start && size <= LIMITS.inlineAnswer; count++) {
    const message = all[forwards ? start + count : end - 1 - count]!;
    size += fullSizeOf(message);
    if (size <= LIMITS.inlineAnswer || count === 0) taken.push(message);
  }
  const from = forwards ? start : end - taken.length;
  if (taken.length === 1 && fullSizeOf(taken[0]) > LIMITS.inlineAnswer) {
    return { messages: taken.map(fitMessage), from, total, truncated: true };
  }
  return { messages: forwards ? taken : taken.reverse(), from, total };
}
