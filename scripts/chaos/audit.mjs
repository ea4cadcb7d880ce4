import { isDeepStrictEqual } from 'node:util';

const textOf = ({ content }) =>
  typeof content === 'string' ? content : content.map((part) => (part.type === 'text' ? part.text : '')).join('');

const callsIn = ({ role, content }) => (role === 'assistant' ? content.filter(({ type }) => type === 'tool-call') : []);

export const orderOf = (messages) => textOf(messages.findLast(({ role }) => role === 'user'));
export const answerTo = (order) => `Order ${order} has been dealt with.`;

/** Compares what was sent with what the store and the tools' ledger hold. Returns the problems, by kind. */
export async function audit(store, sessions, ledger) {
  const found = { lost: [], repeated: [], untold: [], inDoubt: [] };
  const runs = new Map();
  for (const { name, order, idempotencyKey } of ledger) {
    const call = `${name} ${order}`;
    runs.set(call, [...(runs.get(call) ?? []), idempotencyKey]);
  }
  for (const [call, keys] of runs) {
    if ((call.startsWith('lookup') ? new Set(keys).size : keys.length) > 1) found.repeated.push(call);
  }

  const told = new Set();
  for (const { session, answers } of sessions) {
    const archive = await store.archive(session.sessionId);
    const events = [];
    for await (const event of session.events({ follow: false })) events.push(event);
    const orders = [...answers.keys()];
    const views = {
      'user messages': archive.filter(({ role }) => role === 'user').map(textOf),
      'turns begun': events.flatMap(({ type, turnId }) => (type === 'turn:start' ? turnId : [])),
      'turns ended': events.flatMap(({ type, turnId }) => (type === 'turn:end' ? turnId : [])),
    };
    for (const [view, seen] of Object.entries(views)) {
      if (!isDeepStrictEqual(seen, orders)) found.lost.push(`${session.sessionId}: ${view} are ${seen.join(' ')}`);
    }
    for (const [order, result] of answers) {
      const copies = archive.filter((message) => message.role === 'assistant' && textOf(message) === answerTo(order));
      if (result.response !== answerTo(order) || copies.length !== 1)
        found.lost.push(`${order}: ${copies.length} answers, ${result.error?.message ?? result.response}`);
    }
    const subAgents = await store.listSessions({ parent: session.sessionId, limit: 1000 });
    for (const messages of [
      archive,
      ...(await Promise.all(subAgents.map(({ sessionId }) => store.archive(sessionId)))),
    ])
      for (const { name, parameters } of messages.flatMap(callsIn)) told.add(`${name} ${parameters.order}`);
    archive.forEach(({ role, content }, index) => {
      for (const { name, isError, content: result } of role === 'tool' ? content : []) {
        const call = `${name} ${orderOf(archive.slice(0, index))}`;
        if (isError && name !== 'lookup' && /outcome_unknown/.test(result)) found.inDoubt.push(call);
        else if (isError) found.lost.push(`${call}: ${result}`);
        else if (name !== 'deputy' && !runs.has(call)) found.lost.push(`${call} is reported, but never ran`);
      }
    });
  }
  found.untold = [...runs.keys()].filter((call) => !told.has(call));
  return found;
}
