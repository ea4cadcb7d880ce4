import { LonghaulError } from '../core/errors.js';
import { promptCompactor } from '../core/prompt-compactor.js';
import { Agent } from '../runtime/agent.js';
import { Runtime } from '../runtime/runtime.js';
import { chooseModel, type ModelOptions } from './models.js';
import { Printer } from './printer.js';
import { note, shellWord } from './terminal.js';

export async function run(task: string | undefined, options: ModelOptions & { session?: string }): Promise<void> {
  if (task === undefined && !options.session) {
    throw new LonghaulError('INVALID_OPTION', 'Give a task, as in: longhaul run "Explain durable execution".');
  }
  const agent = new Agent({ ...chooseModel(options), sessionId: options.session });
  agent.setCompaction(promptCompactor());
  Runtime.for().onNotice = note;
  const printer = new Printer();
  agent.on(printer.print);

  const flags = Object.entries({ model: options.model, 'base-url': options.baseUrl, session: agent.sessionId });
  const again = flags.flatMap(([flag, value]) => (value ? `--${flag} ${shellWord(value)}` : [])).join(' ');
  process.once('SIGINT', () => {
    printer.endLine();
    note(`Paused. To carry on: longhaul run ${again}`, 'yellow');
    process.exit(130);
  });

  const handles = task === undefined ? await agent.resume() : [agent.send(task)];
  if (!handles.length) note(`Session ${agent.sessionId} has nothing unfinished.`);
  for (const { final } of handles) {
    const { error } = await final;
    if (error) throw new LonghaulError(error.code, error.message);
  }
  if (!options.session) note(`Session ${agent.sessionId}`);
}
