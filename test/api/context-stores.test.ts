import { join } from 'node:path';
import { defineConfig, MemoryContextStore, SQLiteContextStore } from 'longhaul';
import { contextStoreContract } from 'longhaul/testing';
import { describe, expect, test } from 'vitest';
import { call, scratch, scripted, scriptedConfig, simpleTool, startProgram } from '../support/harness.js';

const path = join(scratch(), 'context.db');
const earlier = { role: 'user', id: 'e', content: 'earlier' };

function own(history = []) {
  const store = {
    reads: 0,
    append: (message) => void history.push(message),
    getHistory: () => (store.reads++, [...history]),
  };
  return store;
}

describe.each([
  ['memory', () => new MemoryContextStore()],
  ['SQLite', () => new SQLiteContextStore(path)],
  ['two methods', () => own()],
])('%s', (_name, create) => {
  test.each(contextStoreContract(create))('$name', (check) => check.run());

  test('seeds a new session, and has every committed message when a send settles', async () => {
    const contextStore = create();
    await contextStore.append(earlier);
    const { agent, provider } = scripted([{ text: 'void', cut: true }, call('t'), 'done'], {
      contextStore,
      tools: [simpleTool('t', () => 'ok')],
    });
    await agent.send('now').final;
    expect(provider.requests[0].messages[0]).toEqual(earlier);
    expect(agent.messages).toHaveLength(5);
    expect(await contextStore.getHistory()).toEqual(agent.messages);
  });
});

test('the contract fails a store that drops ids', async () => {
  const lossy = () => {
    const store = own();
    return { ...store, append: (message) => store.append({ ...message, id: undefined }) };
  };
  await expect(contextStoreContract(lossy)[1].run()).rejects.toThrow();
});

test('a context store is read once, and keeps the whole exchange across compaction and revival', async () => {
  const contextStore = own();
  const { agent } = scripted(() => 'ok', { contextStore });
  agent.setCompaction({ compact: () => ({ messages: [{ role: 'user', content: 'summary' }] }) });
  await agent.send('a').final;
  await agent.compact();
  await agent.close();
  await agent.send('b').final;
  expect(contextStore.reads).toBe(1);
  expect(contextStore.getHistory().map(({ content }) => content[0].text ?? content)).toEqual(['a', 'ok', 'b', 'ok']);
});

test('an append that fails, before or after it took effect, is delivered exactly once', async () => {
  const history = [];
  let calls = 0;
  const append = (message) => {
    if (++calls === 1) throw new Error('down');
    history.push(message);
    if (calls === 3) throw new Error('no acknowledgement');
  };
  const { agent } = scripted([call('t'), 'done'], {
    contextStore: { ...own(history), append },
    tools: [simpleTool('t', () => 'ok')],
  });
  await agent.send('a').final;
  expect(history).toEqual(agent.messages);
});

test('SQLite keeps named sessions across processes, lists them newest first, forks and clears', async () => {
  const file = join(scratch(), 'named.db');
  await startProgram(`import { SQLiteContextStore } from 'longhaul';
    await new SQLiteContextStore(${JSON.stringify(file)}, 'old').append(${JSON.stringify(earlier)});`).exited;
  const old = new SQLiteContextStore(file, 'old');
  const copy = await old.fork('new');
  await copy.append({ role: 'user', content: 'more' });
  expect(await old.listSessions()).toMatchObject([
    { sessionId: 'new', messageCount: 2, preview: 'earlier' },
    { sessionId: 'old', messageCount: 1, createdAt: expect.any(Date) },
  ]);
  await old.clear();
  expect([await old.getHistory(), (await copy.getHistory()).length]).toEqual([[], 2]);
  await Promise.all([old.close(), copy.close()]);
});

test('one context store cannot be made to serve two sessions', () => {
  const contextStore = own();
  expect(() => (scripted([], { contextStore }).agent.sessionId = 'other')).toThrow('contextStore');
  expect(() => defineConfig({ agents: { a: scriptedConfig([], { contextStore }) } })).toThrow('one conversation');
});
