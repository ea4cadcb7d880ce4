// The loopback model that every side talks to: Chat Completions, streamed or not, with no delay unless the task asks.
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';

const TOKEN_GAP_MS = 20;

/** A clock that all processes on the machine share. */
export const now = () => Number(process.hrtime.bigint()) / 1e6;

const textOf = ({ content }) => (typeof content === 'string' ? content : content.map(({ text }) => text).join(''));

/** A task is the JSON `{ id, steps, tool, tokens }`. Each token is the time at which it was sent. */
export async function startModel(onEvent) {
  const taken = new Map();
  const server = createServer(async (request, response) => {
    // A host that is not known is asked for its context window.
    if (request.method !== 'POST') return response.writeHead(404).end();
    const { messages, stream, tools } = await json(request);
    const said = messages.findLast((message) => message.role === 'user' && /\{"id"/.test(textOf(message)));
    const isSummary = !tools?.length;
    const {
      id,
      steps = 0,
      tool = 'read',
      tokens = 1,
    } = isSummary ? {} : JSON.parse(/.*(\{"id".*?\})/s.exec(textOf(said))[1]);
    const step = taken.get(id) ?? 0;
    const usage = {
      prompt_tokens: Math.round(request.headers['content-length'] / 4),
      completion_tokens: 10,
      total_tokens: 0,
    };
    const head = { id: `reply-${id}-${step}`, created: 0, model: 'bench' };
    const call = {
      index: 0,
      id: `call_${step}`,
      type: 'function',
      function: { name: tool, arguments: `{"line":${step}}` },
    };
    const calls = step < steps ? [call] : undefined;
    const finish_reason = calls ? 'tool_calls' : 'stop';
    if (calls) taken.set(id, step + 1);
    onEvent('request', { id, step });
    response.once('close', () => onEvent('close', { id, at: now() }));

    if (!stream) {
      const message = { role: 'assistant', content: calls ? null : `${now()} `, tool_calls: calls };
      const body = { ...head, object: 'chat.completion', choices: [{ index: 0, message, finish_reason }], usage };
      return response.writeHead(200, { 'content-type': 'application/json' }).end(JSON.stringify(body));
    }
    const send = (choice, rest) =>
      response.write(
        `data: ${JSON.stringify({ ...head, object: 'chat.completion.chunk', choices: [{ index: 0, ...choice }], ...rest })}\n\n`,
      );
    response.writeHead(200, { 'content-type': 'text/event-stream' });
    if (calls) send({ delta: { role: 'assistant', tool_calls: calls } });
    for (let sent = 0; !calls && sent < tokens && !response.destroyed; sent++) {
      if (sent) await sleep(TOKEN_GAP_MS);
      send({ delta: { role: 'assistant', content: `${now()} ` } });
    }
    send({ delta: {}, finish_reason }, { usage });
    response.end('data: [DONE]\n\n');
  });
  // A side that has waited for its turn must not find its connection closing.
  server.keepAliveTimeout = 0;
  await new Promise((resolve) => server.listen(0, '127.0.0.1', resolve));
  return `http://127.0.0.1:${server.address().port}/v1`;
}
