// The model has random weights, so these tests assert what must hold whatever it says.
import { randomUUID } from 'node:crypto';
import { Agent, anthropic, Instruct, openai, openaiCompatible, tool } from 'longhaul';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { z } from 'zod';
import { textOf } from '../../src/core/messages.js';
import { ask, assistant, noticesIn, text, user } from '../providers/helpers.js';
import { resultsOf, runtime, scratch, startProgram } from '../support/harness.js';
import { lacksPrograms, startLlamaCpp, startOllama, WINDOW, writeModel } from './servers.js';

const PROVIDERS = { openaiCompatible, openai, anthropic };
const model = 'tiny';

/** The model reads about one token a character, three times the estimate. */
const prose = (length) => 'The quick brown fox jumps over the lazy dog. '.repeat(length / 40).slice(0, length);

/** A provider that notes each request that was answered, with the tokens that the server says it read. */
function watched(provider) {
  const answered = [];
  async function* stream(request) {
    for await (const event of provider.stream(request)) {
      if (event.type === 'finish') answered.push({ ...request, usage: event.usage });
      yield event;
    }
  }
  return { provider: { ...provider, stream }, answered };
}

const charactersIn = (messages) =>
  messages.reduce((sum, { role, content }) => sum + (role === 'tool' ? 0 : textOf(content).trim().length), 0);

/** Kills its own process at the first text that it reads, if told to. */
const PROGRAM = `
  import * as longhaul from 'longhaul';
  const { PROVIDER, URL, SESSION, DIE } = process.env;
  const real = longhaul[PROVIDER]({ baseURL: URL });
  async function* stream(request) {
    for await (const event of real.stream(request)) {
      yield event;
      if (DIE && event.type === 'text' && event.delta) process.kill(process.pid, 'SIGKILL');
    }
  }
  const agent = new longhaul.Agent({ provider: { ...real, stream }, model: 'tiny', sessionId: SESSION });
  const { ok, response } = await agent.send('Tell a story.', { id: 'job' }).final;
  console.log(JSON.stringify({ ok, response, messages: (await agent.snapshot()).messages }));
`;

describe.skipIf(lacksPrograms())('real servers', { tags: ['slow'] }, () => {
  const servers = {};
  beforeAll(async () => {
    const folder = scratch();
    await writeModel(folder);
    servers['llama.cpp'] = await startLlamaCpp(folder);
    servers.Ollama = await startOllama(folder);
    await servers.Ollama.create(model);
  });
  afterAll(() => Object.values(servers).forEach(({ stop }) => stop()));

  const pairs = ['llama.cpp', 'Ollama'].flatMap((server) => Object.keys(PROVIDERS).map((name) => [server, name]));

  describe.each(pairs)('%s through %s()', (server, name) => {
    const connect = () => PROVIDERS[name]({ baseURL: servers[server].url });

    test('refuses a conversation that does not fit, on the first request too', async () => {
      const turns = Array.from({ length: 3 }, () => [user(prose(1500)), assistant([text('Noted.')])]).flat();
      for (const messages of [[...turns, user('And?')], [user(prose(5000))]]) {
        const shown = [];
        const asking = ask(connect(), { model, messages }, (event) => event.delta && shown.push(event));
        await expect(asking).rejects.toHaveProperty('code', 'context_overflow');
        expect(shown).toEqual([]);
      }
      expect(await connect().contextWindow(model, new AbortController().signal)).toBe(WINDOW);
    });

    test('answers a conversation that only just fits, also from its cache', async () => {
      for (let round = 0; round < 2; round++) {
        const { finish } = await ask(connect(), { model, messages: [user(prose(4000))], maxOutputTokens: 1 });
        // No reply of this model is shorter than two tokens.
        expect(finish.reason).toBe('max_tokens');
        expect(finish.usage.in).toBeGreaterThan(4000);
      }
    });

    test('runs a tool loop', async () => {
      const places = [];
      const look = tool({
        name: 'look',
        description: 'Looks in a place.',
        schema: z.object({ place: z.enum(['attic', 'cellar']) }),
        execute: ({ place }) => `Look ${places.push(place)} found dust.`,
      });
      const { provider, answered } = watched(connect());
      const agent = new Agent({ provider, model, runtime, tools: [look] });
      // About half of the replies hold a call.
      for (let sends = 0; places.length < 3 && sends < 50; sends++) {
        expect(await agent.send('Find the key.').final).toMatchObject({ ok: true });
      }
      const sentBack = answered.flatMap(({ messages }) => resultsOf(messages).map(({ content }) => content));
      expect(sentBack).toEqual(expect.arrayContaining([1, 2, 3].map((count) => `Look ${count} found dust.`)));
    });

    // Neither server enforces a schema over the Messages API.
    test.skipIf(name === 'anthropic')('gives typed output', async () => {
      // Neither server can be sent this pattern, but both keep to the format.
      const schema = z.object({
        urgency: z.enum(['low', 'high']),
        id: z
          .string()
          .regex(/^[\da-fA-F-]+$/)
          .meta({ format: 'uuid' }),
      });
      const agent = new Agent({ provider: connect(), model, runtime });
      const result = await agent.send(new Instruct({ prompt: 'Triage this.', schema })).final;
      expect(result).toMatchObject({ ok: true, response: { urgency: expect.stringMatching(/^(low|high)$/) } });
    });

    test('carries on after a kill in mid-stream, with one whole reply', async () => {
      const env = { PROVIDER: name, URL: servers[server].url, SESSION: randomUUID() };
      const killed = startProgram(PROGRAM, { ...env, DIE: '1' });
      await killed.exited;
      expect(killed.child.signalCode).toBe('SIGKILL');
      const { ok, response, messages } = JSON.parse((await startProgram(PROGRAM, env).exited).stdout);
      expect(ok).toBe(true);
      expect(messages.map(({ role, content }) => [role, textOf(content)])).toEqual([
        ['user', 'Tell a story.'],
        ['assistant', response],
      ]);
    });

    test('holds a conversation of four windows, and the server reads all of each request that it answers', async () => {
      const { provider, answered } = watched(connect());
      const agent = new Agent({ provider, model, runtime });
      for (let sent = 0; sent < 4 * WINDOW; sent += 1500) {
        expect(await agent.send(prose(1500)).final).toMatchObject({ ok: true });
      }
      expect(agent.context().limit).toBe(WINDOW);
      expect(answered.length).toBeGreaterThan((4 * WINDOW) / 1500);
      for (const { messages, usage } of answered) {
        expect(usage.in).toBeGreaterThan(charactersIn(messages));
        expect(usage.in + usage.out).toBeLessThan(WINDOW);
      }
    });
  });

  test('llama.cpp, which ignores a named toolChoice, is offered only that tool', async () => {
    const inputSchema = z.toJSONSchema(z.object({ place: z.string() }));
    const [other, look] = ['other', 'look'].map((name) => ({ name, description: '', inputSchema }));
    const provider = openaiCompatible({ baseURL: servers['llama.cpp'].url });
    const request = { model, temperature: 0, toolChoice: { type: 'tool', name: 'look' } };
    const ofBoth = await ask(provider, { ...request, tools: [other, look] });
    const ofOne = await ask(provider, { ...request, tools: [look] });
    expect(ofBoth.content).toMatchObject([{ type: 'tool-call', name: 'look' }]);
    expect(ofBoth.finish.usage.in).toBe(ofOne.finish.usage.in);
  });

  test('Ollama is not asked to reason with a model that cannot', async () => {
    const { events } = await ask(openaiCompatible({ baseURL: servers.Ollama.url }), { model, reasoning: true });
    expect(noticesIn(events)).toEqual([expect.stringContaining('does not reason')]);
  });

  test("Ollama's window is that of the model's own settings, and a model with no template is checked too", async () => {
    await servers.Ollama.create('bare', 'FROM ./tiny.gguf\nPARAMETER num_ctx 512\nPARAMETER num_thread 1');
    const provider = openaiCompatible({ baseURL: servers.Ollama.url });
    const messages = [user(prose(300)), assistant([text('Noted.')]), user(prose(300))];
    await expect(ask(provider, { model: 'bare', messages })).rejects.toThrow(
      /window of 512 tokens.*OLLAMA_CONTEXT_LENGTH/,
    );
    expect(
      (await ask(provider, { model: 'bare', messages: messages.slice(2), maxOutputTokens: 5 })).finish.usage.in,
    ).toBe(300);
  });
});
