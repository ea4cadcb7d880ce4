import { randomBytes } from 'node:crypto';
import { startBackgroundHost } from './background.js';
import { chooseNamed, projectClient } from './project.js';
import { note, plain, printJson } from './terminal.js';

interface ScheduleFlags {
  agent?: string;
  every?: string;
  cron?: string;
  id?: string;
  delete?: string;
  json?: boolean;
}

export async function schedule(message: string | undefined, flags: ScheduleFlags): Promise<void> {
  const { schedules } = await projectClient();
  const { every, cron, id = `schedule-${randomBytes(3).toString('hex')}` } = flags;
  if (flags.delete) {
    await schedules.delete(flags.delete);
    return console.log('Deleted.');
  }
  if (message === undefined && !every && !cron) {
    const found = await schedules.list();
    if (flags.json) return printJson(found);
    for (const { id: name, agent, when, nextRun, message: task } of found)
      console.log(plain(`${name}  ${agent}  ${when}  next ${nextRun}  ${task}`));
    if (!found.length) note('There are no schedules.');
    return;
  }
  const timezone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  await schedules.create({ id, agent: await chooseNamed(flags.agent), message: message ?? '', every, cron, timezone });
  await startBackgroundHost({});
  if (flags.json) printJson({ id });
  else console.log(id);
  note('It runs while a worker does. "longhaul down" stops the background one.');
}
