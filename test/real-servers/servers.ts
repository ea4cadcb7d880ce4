import { execFile, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { vi } from 'vitest';

const run = promisify(execFile);

export const WINDOW = 4096;

const NEEDS = [
  ['llama-server', '--version'],
  ['ollama', '--help'],
  ['python3', '-c', 'import gguf, numpy'],
];

/** For `describe.skipIf`. With `CI=true`, a missing program is an error. */
export function lacksPrograms() {
  const missing = NEEDS.find(([program, ...args]) => spawnSync(program, args).status !== 0);
  if (!missing) return false;
  const problem = `"${missing.join(' ')}" failed. Put llama.cpp, Ollama and a Python with gguf and numpy on the PATH.`;
  if (process.env.CI === 'true') throw new Error(problem);
  console.warn(`${problem} The tests against real model servers are SKIPPED.`);
  return true;
}

/** The model's own template again, since Ollama reads only templates in Go's syntax. */
const MODELFILE = `FROM ./tiny.gguf
PARAMETER num_thread 1
TEMPLATE """{{- if .Tools }}<|im_start|>system
<tools>{{ range .Tools }}{{ . }}
{{ end }}</tools><|im_end|>
{{ end }}{{- range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if .ToolCalls }}{{ range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
</tool_call>{{ end }}{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""
`;

async function freePort() {
  const server = createServer();
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { port } = server.address();
  await once(server.close(), 'close');
  return port;
}

/** Starts a server in a process group of its own, so that `stop` also ends the processes that it starts. */
async function start(program, args, { env = process.env, readyURL }) {
  const child = spawn(program, args, { env, detached: true, stdio: ['ignore', 'ignore', 'pipe'] });
  let log = '';
  child.stderr.on('data', (text) => (log = (log + text).slice(-4000)));
  const stop = () => {
    try {
      process.kill(-Number(child.pid), 'SIGKILL');
    } catch {
      // It has already ended.
    }
  };
  const isReady = async () => (await fetch(readyURL)).ok;
  await vi
    .waitUntil(() => isReady().catch(() => false), { timeout: 60_000 })
    .catch(() => {
      stop();
      throw new Error(`${program} did not start:\n${log}`);
    });
  return stop;
}

export const writeModel = (folder) => run('python3', ['scripts/tiny-model.py', join(folder, 'tiny.gguf')]);

export async function startLlamaCpp(folder) {
  const port = await freePort();
  const url = `http://127.0.0.1:${port}`;
  const options = ['--port', port, '--ctx-size', WINDOW, '--parallel', 1, '--threads', 1].map(String);
  const stop = await start('llama-server', ['-m', join(folder, 'tiny.gguf'), ...options], {
    readyURL: `${url}/health`,
  });
  return { url: `${url}/v1`, stop };
}

/** With default settings, under which a machine with no GPU gets a window of 4,096 tokens. */
export async function startOllama(folder) {
  const host = `127.0.0.1:${await freePort()}`;
  const env = { PATH: process.env.PATH, HOME: folder, OLLAMA_HOST: host, OLLAMA_NO_CLOUD: '1' };
  const stop = await start('ollama', ['serve'], { env, readyURL: `http://${host}/api/version` });
  async function create(name, modelfile = MODELFILE) {
    writeFileSync(join(folder, 'Modelfile'), modelfile);
    await run('ollama', ['create', name], { env, cwd: folder });
  }
  return { url: `http://${host}/v1`, stop, create };
}
