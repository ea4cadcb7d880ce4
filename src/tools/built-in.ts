import { z } from 'zod';
import { toMilliseconds, type Duration } from '../core/duration.js';
import { refuseUnknownOptions } from '../core/options.js';
import { ASK_USER } from '../core/protocol.js';
import { Deferral, tool, type Tool } from './tool.js';

/** Lets the agent wait, for days if need be, holding no worker. A stop or a steer wakes it early. */
export function sleep(options: { max?: Duration } = {}): Tool {
  refuseUnknownOptions('sleep()', options, ['max']);
  const { max = '30d' } = options;
  const longest = toMilliseconds(max, '"max"') / 1000;
  return tool({
    name: 'sleep',
    description: 'Waits for a while, at no cost, and then lets you carry on.',
    schema: z.object({ seconds: z.number().positive().max(longest) }),
    idempotent: true,
    execute: ({ seconds }) => new Deferral({ type: 'sleep', ms: Math.ceil(seconds * 1000) }),
  });
}

/** Lets the agent ask a question. It is pending like an approval, and the `reason` of `approve()` is the answer. */
export function askUser(options: { timeout?: Duration } = {}): Tool {
  refuseUnknownOptions('askUser()', options, ['timeout']);
  const question = z.object({
    question: z.string(),
    choices: z.array(z.string()).optional().describe('Answers to pick from'),
  });
  return tool({
    name: ASK_USER,
    description: 'Asks the user a question, and waits for the answer. Use it when you cannot go on without one.',
    inputSchema: z.toJSONSchema(question),
    schema: question.partial().extend({ answer: z.string().optional() }),
    needsApproval: true,
    approvalTimeout: options.timeout,
    idempotent: true,
    // An `answer` in the input counts only if a person put it there.
    execute: ({ answer }, { approval }) =>
      (approval?.edited && answer) || approval?.reason || 'The user agreed, and added nothing.',
  });
}
