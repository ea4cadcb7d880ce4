#!/usr/bin/env node
import { createRequire } from 'node:module';
import { Command } from 'commander';
import { messageOf } from '../core/errors.js';
import { plain } from './terminal.js';

const { version, description } = createRequire(import.meta.url)('../../package.json') as Record<string, string>;

// Commands load when they run, so that --help does not wait for the Temporal SDK.
const program = new Command('longhaul').description(description!).version(version!).showHelpAfterError('See --help.');

program
  .command('run')
  .description('run a task and stream the answer; with --session and no task, carry on an unfinished one')
  .argument('[task]', 'what the agent should do')
  .option('-m, --model <provider/model>', 'such as anthropic/claude-sonnet-5-6 (default: LONGHAUL_MODEL)')
  .option('--base-url <url>', "another server that speaks the provider's API")
  .option('-s, --session <id>', 'continue this session, or start it under this id')
  .action(async (task, options) => (await import('./run.js')).run(task, options));

program
  .command('worker')
  .description('run the named agents of longhaul.config.ts; SIGTERM lets running calls finish')
  .option('-c, --config <file>', 'the config file')
  .option('--metrics-port <port>', 'serve /metrics and /healthz on this port')
  .option('--metrics-host <host>', 'the address to serve them on', '127.0.0.1')
  .action(async (options) => (await import('./worker.js')).worker(options));

const gatewayCommand = (name: string, summary: string) =>
  program
    .command(name)
    .description(summary)
    .option('-p, --port <port>', 'the port to listen on; 0 takes a free one', '8787')
    .option('--host <address>', 'the address to listen on', '127.0.0.1')
    .option('--allow-origin <origin...>', 'origins whose pages may call the gateway, such as the Temporal UI');

gatewayCommand('serve', 'serve the HTTP gateway; agents run on workers').action(async (options) =>
  (await import('./serve.js')).serve(options),
);

gatewayCommand('dev', 'run Temporal, a worker and the HTTP gateway together')
  .option('-c, --config <file>', 'the config file')
  .action(async (options) => (await import('./serve.js')).dev(options));

program
  .command('login')
  .description('log in to ChatGPT, for the experimental codex provider')
  .argument('<provider>', 'codex')
  .option('--port <port>', 'where the browser comes back to; OpenAI accepts only the default, 1455')
  .action(async (provider, options) => (await import('./login.js')).login(provider, options));

program
  .command('ui')
  .description('serve the Temporal UI on the data folder, until Ctrl-C')
  .action(async () => (await import('./ui.js')).ui());

// A reader such as `head` may leave early.
process.stdout.on('error', () => process.exit(141));

try {
  await program.parseAsync();
} catch (error) {
  console.error(`longhaul: ${plain(messageOf(error))}`);
  process.exitCode = 1;
}
