import { randomUUID } from 'node:crypto';
import { HttpAgent } from '@ag-ui/client';
import { DefaultChatTransport, readUIMessageStream } from 'ai';
import { createGateway } from 'longhaul/gateway';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { dataStream } from '../../src/gateway/protocols/stream.js';
import { call, fleet, gate, scriptedConfig, simpleTool, until } from '../support/harness.js';

const token = 'a-token-for-the-protocol-tests';
const headers = { authorization: `Bearer ${token}`, 'content-type': 'application/json' };

async function serve(script, weather: () => unknown = () => 'sunny') {
  const config = scriptedConfig(script, { system: 'Be brief.', tools: [simpleTool('weather', weather)] });
  const { client } = await fleet({ a: config });
  const gateway = createGateway({ client, token });
  const fetch = async (url, init) => gateway(new Request(url, init));
  const url = (path) => `http://localhost/v1/agents/a/${path}`;
  const post = (path, body) => fetch(url(path), { method: 'POST', headers, body: JSON.stringify(body) });
  const id = randomUUID();
  return { id, fetch, url, post, session: client.session(id), requests: config.provider.requests };
}

/** Each real client, with what it shows as lines of text. */
const clients = {
  'ag-ui'({ id, fetch, url }) {
    const agent = new HttpAgent({ url: url('ag-ui'), threadId: id, headers, fetch });
    const lineOf = ({ role, content, toolCalls }: any) =>
      toolCalls?.map((each) => `${each.function.name} ${each.function.arguments}`) ??
      (content && role !== 'user' ? `${role}: ${content}` : []);
    const shown = () => agent.messages.flatMap(lineOf);
    const run = async () => {
      let ending;
      await agent.runAgent(
        {},
        {
          onRunFinishedEvent: ({ event }) => void (ending = event.outcome?.type ?? 'finished'),
          onRunErrorEvent: ({ event }) => void (ending = event.message),
        },
      );
      return ending;
    };
    agent.addMessage({ id: 'm1', role: 'user', content: 'Weather?' });
    return { agent, shown, run };
  },
  'ai-sdk'({ id, fetch, url }) {
    const transport = new DefaultChatTransport({ api: url('ai-sdk'), headers, fetch });
    let parts: any[] = [];
    const lineOf = ({ type, text, input, output, errorText }) => {
      if (text) return `${type === 'text' ? 'assistant' : type}: ${text}`;
      if (!type.startsWith('tool-')) return [];
      const result = output ?? errorText;
      return [`${type.slice(5)} ${JSON.stringify(input)}`, ...(result ? [`tool: ${result}`] : [])];
    };
    const run = async () => {
      let ending;
      const [stream, copy] = (
        await transport.sendMessages({
          chatId: id,
          messages: [{ id: 'm1', role: 'user', parts: [{ type: 'text', text: 'Weather?' }] }],
          trigger: 'submit-message',
          messageId: undefined,
          abortSignal: undefined,
        })
      ).tee();
      const onError = (error) => (ending = error.message);
      for await (const message of readUIMessageStream({ stream, onError })) parts = message.parts;
      for await (const { type } of copy) ending ??= { finish: 'finished', abort: 'cancelled' }[type];
      return ending;
    };
    return { shown: () => parts.flatMap(lineOf), run };
  },
};

const lookUp = { thinking: 'Look it up.', text: 'One moment.', ...call('weather', { city: 'Oslo' }) };
const cutCall = { name: 'weather', rawArguments: '{"city":"Lo' };
const lost = { thinking: 'Lost thought.', text: 'Lost words.', toolCalls: [cutCall], cut: true };
const untilTheCall = ['reasoning: Look it up.', 'assistant: One moment.', 'weather {"city":"Oslo"}'];
const whole = [...untilTheCall, 'tool: sunny', 'assistant: It is sunny.'];

describe.each(Object.entries(clients))('the %s client', (_path, connect) => {
  test('sees a call while it runs, completes the turn, and gets a replay when it repeats the request', async () => {
    const running = gate();
    const served = await serve([lookUp, 'It is sunny.'], () => running.pass().then(() => 'sunny'));
    const { run, shown } = connect(served);
    const ending = run();
    await expect.poll(shown).toEqual(untilTheCall);
    running.open();
    expect([await ending, shown()]).toEqual(['finished', whole]);
    expect([await run(), shown(), served.requests.length]).toEqual(['finished', whole, 2]);
  });

  test('is left with nothing of the attempts whose stream was cut', async () => {
    const { run, shown } = connect(await serve([lost, lookUp, lost, 'It is sunny.']));
    expect([await run(), shown()]).toEqual(['finished', whole]);
  });

  test("sees a tool's error, and the turn's failure without the failed attempt's text", async () => {
    const failing = { text: 'Lost words.', error: { status: 401, message: 'Bad key' } };
    const { run, shown } = connect(await serve([lookUp, failing], () => Promise.reject(new Error('No signal'))));
    expect(await run()).toContain('Bad key');
    expect(shown()).toEqual([...untilTheCall, expect.stringContaining('No signal')]);
  });

  test('keeps the text of a cancelled turn, but not its half-written call', async () => {
    const served = await serve([{ text: 'One moment.', toolCalls: [cutCall], stall: true }]);
    const { run, shown } = connect(served);
    const ending = run();
    for await (const { type } of served.session.events()) if (type === 'action:args-delta') break;
    await served.session.cancel();
    expect([await ending, shown()]).toEqual(['cancelled', ['assistant: One moment.']]);
  });
});

test('AG-UI streams tokens live, and a retraction keeps the earlier turns', async () => {
  const writing = gate();
  const served = await serve(['Hello.', { ...lost, wait: writing.opened }, 'It is sunny.']);
  const { agent, run, shown } = clients['ag-ui'](served);
  await run();
  agent.addMessage({ id: 'm2', role: 'user', content: 'And now?' });
  const ending = run();
  await until(() => shown().includes('assistant: Lost words.'));
  writing.open();
  await ending;
  expect(agent.messages.flatMap(({ content }) => content || [])).toEqual([
    'Weather?',
    'Hello.',
    'And now?',
    'It is sunny.',
  ]);
});

test('with resetStep, the AI SDK stream has the lost attempt and then the chunk that drops it', async () => {
  const { id, post } = await serve([{ text: ['Lost'], cut: true }, { text: ['Kept'] }]);
  const messages = [{ id: 'm1', role: 'user', parts: [{ type: 'text', text: 'Hi' }] }];
  const body = await (await post('ai-sdk', { id, messages, resetStep: true })).text();
  const chunks = [...body.matchAll(/^data: (\{.*)/gm)].map(([, json]) => JSON.parse(json));
  expect(chunks.map(({ type, delta }) => delta ?? type).join(' ')).toBe(
    'start start-step text-start Lost text-end reset-step text-start Kept text-end finish-step finish',
  );
});

const said = (role, text) => ({ id: randomUUID(), role, content: text, parts: [{ type: 'text', text }] });
const bodyOf = (id, messages) => ({ id, threadId: id, runId: 'r', messages, tools: [{ name: 'mine' }] });

test.each(Object.keys(clients))('%s sends only the last user message, with its attachment', async (path) => {
  const { id, post, requests } = await serve(['OK']);
  const last: any = said('user', 'Read this');
  last.content = [last.parts[0], { type: 'image', source: { type: 'data', value: 'AAAA', mimeType: 'image/png' } }];
  last.parts.push({ type: 'file', mediaType: 'image/png', url: 'data:image/png;base64,AAAA' });
  const messages = [said('system', 'Be long.'), said('user', 'Earlier'), said('assistant', 'Agreed.'), last];
  await (await post(path, bodyOf(id, messages))).text();
  const file = { kind: 'image', source: { type: 'base64', data: 'AAAA' } };
  expect(requests).toMatchObject([
    { system: 'Be brief.', tools: [{ name: 'weather' }], messages: [{ content: [{ text: 'Read this' }, { file }] }] },
  ]);

  const refused = await post(path, bodyOf(id, [said('system', 'Hi')]));
  expect([refused.status, await refused.text()]).toEqual([
    400,
    expect.stringContaining('holds no message with the role'),
  ]);
});

test('a silent stream sends comments, and a reader that stops reading holds up its source', async () => {
  vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] });
  onTestFinished(() => void vi.useRealTimers());
  const silence = gate();
  let [made, ended] = [0, false];
  async function* source() {
    try {
      for (await silence.pass(); made < 100;) yield String(++made);
    } finally {
      ended = true;
    }
  }
  const reader = dataStream(source()).body!.getReader();
  const next = async () => new TextDecoder().decode((await reader.read()).value);
  await silence.reached;
  vi.advanceTimersByTime(600_000);
  silence.open();
  expect([await next(), await next()]).toEqual([': keep-alive\n\n', 'data: 1\n\n']);
  await new Promise(setImmediate);
  await reader.cancel();
  await until(() => ended);
  expect(made).toBe(2);
});
