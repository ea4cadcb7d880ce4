import { describe, expect, test } from 'vitest';
import { ask, assistant, call, connect, modelServer, PROVIDERS, results, text, tools, user } from './helpers.js';

async function sent(name, fields) {
  const server = await modelServer(['ok']);
  await ask(connect(name, server), fields);
  return server.requests[0];
}

const file = (kind, mimeType, source) => ({ type: 'file', file: { kind, name: 'f', mimeType, source } });
const image = file('image', 'image/png', { type: 'base64', data: 'AAAA' });
const pdf = file('document', 'application/pdf', { type: 'base64', data: 'BBBB' });
const linked = file('image', 'image/png', { type: 'url', url: 'https://example.com/a.png' });

describe.each(Object.keys(PROVIDERS))('%s', (name) => {
  const own = { provider: PROVIDERS[name]().name, model: 'test-model' };
  const signed = { type: 'thinking', text: 'hm', continuity: { signature: 'foreign-secret' } };
  const foreignId = `functions.look:0|${'x'.repeat(80)}`;
  const awkward = [
    user('one'),
    user([text(' '), text('two \ud83d and a literal \\ud83d')]),
    assistant([], own),
    user('three'),
    assistant([{ type: 'thinking', text: 'unsigned' }, text('\n')], { ...own, finishReason: 'cancelled' }),
    user('four'),
    assistant([signed, call(foreignId), call('same', { name: 'no such.tool', unparsedArguments: '{"a' })], {
      ...own,
      model: 'another-model',
    }),
    results({ id: foreignId, content: '' }, { id: 'same', content: [], isError: true }),
    user('five'),
    assistant([signed, { type: 'opaque', continuity: { type: 'foreign-secret' } }, call('same')], { provider: 'x' }),
    results({ id: 'same', content: [text('picture'), image] }),
    assistant([text('Paused ')], { ...own, finishReason: 'pause_turn' }),
    assistant([text('Done. ')], { ...own, finishReason: 'end_turn' }),
  ];

  test('every stage of an awkward conversation is accepted, and extends the request before it', async () => {
    const server = await modelServer(() => 'ok');
    let before = [];
    for (const [index, message] of awkward.entries()) {
      if (awkward[index + 1]?.role === 'tool') continue;
      await ask(connect(name, server), { tools, system: ' ', messages: awkward.slice(0, index + 1) });
      const { body } = server.requests.at(-1);
      // Gemini joins adjacent messages of one role, so there it is the parts that must extend.
      const messages =
        body.messages ??
        body.input ??
        body.contents.flatMap(({ role, parts }) => parts.map((part) => ({ role, ...part })));
      expect(JSON.stringify(messages.slice(0, before.length))).toBe(JSON.stringify(before));
      const resumes = name === 'anthropic' && message.finishReason === 'pause_turn';
      expect(messages.at(-1).role === 'assistant').toBe(resumes);
      before = messages;
    }
    expect(server.requests.at(-1).rawBody).not.toContain('foreign-secret');
    expect(JSON.stringify(server.requests.at(-1).messages)).toContain(
      JSON.stringify('two \ufffd and a literal \\ud83d'),
    );
  });

  test('files arrive, and one that no API takes becomes a note', async () => {
    const notes = file('text', 'text/plain', { type: 'base64', data: btoa('hello') });
    const csv = file('document', 'text/csv', { type: 'text', content: 'a,b' });
    const zip = file('document', 'application/zip', { type: 'base64', data: 'CCCC' });
    const { messages } = await sent(name, { messages: [user([image, pdf, linked, notes, csv, zip])] });
    expect(messages[0].content).toMatchObject([
      { file: { kind: 'image', mimeType: 'image/png', source: image.file.source } },
      { file: { mimeType: 'application/pdf', source: pdf.file.source } },
      { file: { source: linked.file.source } },
      text('File "f" (text/plain):\nhello'),
      text('File "f" (text/csv):\na,b'),
      text('[The file "f" (application/zip) cannot be shown to this model.]'),
    ]);
  });

  test('an image in a tool result arrives', async () => {
    const messages = [user('Hi'), assistant([call('c')]), results({ id: 'c', content: [image] })];
    expect((await sent(name, { messages })).rawBody).toContain('AAAA');
  });

  test('tool options are left out when there are no tools', async () => {
    const { rawBody } = await sent(name, { toolChoice: 'required', parallelToolCalls: false });
    expect(rawBody).not.toContain('tool');
  });
});

const outputSchema = {
  type: 'object',
  properties: { n: { type: 'number', minimum: 1 } },
  required: ['n'],
  additionalProperties: false,
};
const options = {
  tools,
  system: 'Be brief.',
  reasoning: true,
  maxOutputTokens: 4000,
  temperature: 0,
  topP: 0.5,
  stop: 'END',
  toolChoice: { type: 'tool', name: 'look' },
  parallelToolCalls: false,
  providerTools: [{ type: 'provider', name: 'web_search', config: { max_uses: 2 } }],
};

test('anthropic sends every option, and caches', async () => {
  const { body } = await sent('anthropic', { ...options, providerOptions: { top_p: 0.9 } });
  expect(body).toMatchObject({
    max_tokens: 4000,
    temperature: 0,
    top_p: 0.9,
    stop_sequences: ['END'],
    thinking: { type: 'adaptive' },
    cache_control: { type: 'ephemeral' },
    system: [{ text: 'Be brief.', cache_control: { type: 'ephemeral' } }],
    tools: [{ name: 'look' }, { type: 'web_search_20250305', name: 'web_search', max_uses: 2 }],
    tool_choice: { type: 'tool', name: 'look', disable_parallel_tool_use: true },
  });
});

test("anthropic sends the output schema beside tools, and beside the caller's effort", async () => {
  const providerOptions = { output_config: { effort: 'low' } };
  const { body } = await sent('anthropic', { model: 'claude-sonnet-5-5', tools, outputSchema, providerOptions });
  expect(body.output_config).toMatchObject({
    effort: 'low',
    format: { type: 'json_schema', schema: { required: ['n'] } },
  });
  expect(body.output_config.format.schema.properties.n).not.toHaveProperty('minimum');
});

test.each([
  ['claude-haiku-4-5', 'enabled'],
  ['claude-opus-4-5-20251101', 'enabled'],
  ['claude-sonnet-4-6', 'adaptive'],
  ['claude-sonnet-5-6', 'adaptive'],
])('reasoning on %s is %s', async (model, type) => {
  expect((await sent('anthropic', { model, reasoning: true })).body.thinking.type).toBe(type);
});

test('anthropic sends a server tool call only with its result, or while it is paused', async () => {
  const continuity = { type: 'server_tool_use', id: 'srv_1', name: 'web_search', input: {} };
  const origin = { provider: 'anthropic', model: 'test-model', finishReason: 'pause_turn' };
  const paused = assistant([text('a'), { type: 'provider-tool', id: 'srv_1', name: 'web_search', continuity }], origin);
  const result = { type: 'opaque', continuity: { type: 'web_search_tool_result', tool_use_id: 'srv_1' } };
  const resumed = assistant([result, text('b')], { ...origin, finishReason: 'end_turn' });
  const mentions = async (...messages) =>
    (await sent('anthropic', { messages: [user('Hi'), ...messages] })).rawBody.split('srv_1').length - 1;
  expect(await mentions(paused)).toBe(1);
  expect(await mentions(paused, resumed, user('Next'))).toBe(2);
  expect(await mentions(paused, user('Never mind'))).toBe(0);
  expect(await mentions(resumed, user('Next'))).toBe(0);
});

test('openaiCompatible sends every option', async () => {
  const { body } = await sent('openaiCompatible', { ...options, providerOptions: { top_p: 0.9 } });
  expect(body).toMatchObject({
    max_tokens: 4000,
    temperature: 0,
    top_p: 0.9,
    stop: 'END',
    reasoning_effort: 'medium',
    tool_choice: { type: 'function', function: { name: 'look' } },
    parallel_tool_calls: false,
    web_search_options: { max_uses: 2 },
  });
});

test('a schema with an optional property is not sent as strict', async () => {
  const { body } = await sent('openaiCompatible', { outputSchema: { ...outputSchema, required: [] } });
  expect(body.response_format.json_schema.strict).toBe(false);
});

test('openaiCompatible meets the demands of each model family', async () => {
  const messages = [user('Hi'), assistant([call('toolu_0123456789')]), results('toolu_0123456789'), user('More')];
  const bodyFor = async (model) =>
    (await sent('openaiCompatible', { model, messages, maxOutputTokens: 9, reasoning: false })).body;
  const mistral = (await bodyFor('devstral-latest')).messages;
  expect(mistral[2].tool_call_id).toMatch(/^[a-z0-9]{9}$/);
  expect(mistral.map(({ role }) => role)).toEqual(['user', 'assistant', 'tool', 'assistant', 'user']);
  expect((await bodyFor('deepseek-reasoner')).messages[1].reasoning_content).toBe('');
  expect((await bodyFor('gemini-3.5-flash')).messages[1].tool_calls[0]).toHaveProperty('extra_content.google');
  expect(await bodyFor('gpt-5.5')).toMatchObject({ max_completion_tokens: 9, reasoning_effort: 'none' });
});
