// The loopback model that every side talks to: Chat Completions, streamed or not, with no delay unless the task asks.
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { now } from './clock.mjs';
import { event, sendTokens } from './ticker.mjs';

const textOf = ({ content }) => (typeof content === 'string' ? content : content.map(({ text }) => text).join(''));

/**
 * The user's message is a task in JSON, which tells the model what to do:
 *
 * - `id` names the session.
 * - `steps` replies call `tool`. Each waits `thinkMs` and streams `stepTokens` tokens first.
 * - The last reply streams `tokens` tokens. `tokenKind` is `times` or `words`.
 */
function taskOf({ messages, tools }) {
  const asksForSummary = !tools?.length;
  if (asksForSummary) return {};
  const said = messages.findLast((message) => message.role === 'user' && /\{"id"/.test(textOf(message)));
  return JSON.parse(/.*(\{"id".*?\})/s.exec(textOf(said))[1]);
}

function answerWhole(response, { id, calls, finish_reason, usage }) {
  const message = { role: 'assistant', content: calls ? null : `${now()} `, tool_calls: calls };
  const choices = [{ index: 0, message, finish_reason }];
  const body = { id, object: 'chat.completion', created: 0, model: 'bench', choices, usage };
  response.writeHead(200, { 'content-type': 'application/json' }).end(JSON.stringify(body));
}

async function answerStreamed(response, { calls, finish_reason, usage }, { stepTokens = 0, tokens = 1, tokenKind }) {
  response.writeHead(200, { 'content-type': 'text/event-stream' });
  response.write(event({ delta: { role: 'assistant' } }));
  await sendTokens(response, calls ? stepTokens : tokens, tokenKind);
  if (calls) response.write(event({ delta: { tool_calls: calls } }));
  response.end(`${event({ delta: {}, finish_reason }, { usage })}data: [DONE]\n\n`);
}

/** Calls `onEvent` with `request` as each request has been read, and with `close` as its response ends. */
export async function startModel(onEvent) {
  const stepsTaken = new Map();
  const server = createServer(async (request, response) => {
    // A host that is not known is asked for its context window.
    if (request.method !== 'POST') return response.writeHead(404).end();
    const body = await json(request).catch(() => {});
    if (!body) return response.writeHead(400).end();
    const task = taskOf(body);
    const { id, steps = 0, tool = 'read', thinkMs, file } = task;
    const step = stepsTaken.get(id) ?? 0;
    const bytes = Number(request.headers['content-length']);
    const call = { index: 0, id: `call_${step}`, type: 'function' };
    const calls = step < steps ? [{ ...call, function: { name: tool, arguments: `{"line":${step}}` } }] : undefined;
    if (calls) stepsTaken.set(id, step + 1);
    onEvent('request', { id, step, bytes, at: now() });
    response.once('close', () => onEvent('close', { id, at: now() }));

    // Providers count a file by its pages, not by its bytes.
    const usage = { prompt_tokens: file ? 2000 : Math.round(bytes / 4), completion_tokens: 10, total_tokens: 0 };
    const reply = { id: `reply-${id}-${step}`, calls, finish_reason: calls ? 'tool_calls' : 'stop', usage };
    if (calls && thinkMs) await sleep(thinkMs);
    return body.stream ? answerStreamed(response, reply, task) : answerWhole(response, reply);
  });
  // A side that has waited for its turn must not find its connection closing.
  server.keepAliveTimeout = 0;
  await new Promise((resolve) => server.listen({ port: 0, host: '127.0.0.1', backlog: 2048 }, resolve));
  return `http://127.0.0.1:${server.address().port}/v1`;
}
