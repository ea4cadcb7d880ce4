import { startModelServer } from 'longhaul/testing';
import { expect, onTestFinished, test } from 'vitest';
import { startNode } from './support/harness.js';

async function start(args, script) {
  const server = await startModelServer(script);
  onTestFinished(() => server.close());
  return startNode(args, { ANTHROPIC_BASE_URL: server.url, ANTHROPIC_API_KEY: 'test' });
}

test('chat.js answers each line, with the conversation so far', async () => {
  const chat = await start(['examples/chat.js'], ({ messages }) => `${messages.length} so far`);
  chat.child.stdin.end('one\ntwo\n');
  expect(await chat.exited).toEqual({ code: 0, stdout: '1 so far\n3 so far\n', stderr: '' });
});

test('extract.js prints a typed answer', async () => {
  const extract = await start(['examples/extract.js', 'README.md'], ['{"title":"Longhaul","topics":["agents"]}']);
  expect(await extract.exited).toEqual({ code: 0, stdout: 'Longhaul: agents\n', stderr: '' });
});
