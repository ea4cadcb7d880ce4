import { filesOf, type Message } from '../../core/messages.js';
import type { Repair } from '../../core/repairs.js';
import { oneLine } from '../../core/text.js';

const LISTED = 10;

/** Tells a session's readers what was changed. */
export function describeRepairs(repairs: readonly Repair[], messages: readonly Message[]): string {
  const changes = repairs.slice(0, LISTED).map((repair) => describeRepair(repair, messages));
  const more = repairs.length > LISTED ? [`${repairs.length - LISTED} more changes`] : [];
  return `The provider refused the request, and took it with these changes: ${[...changes, ...more].join('; ')}.`;
}

function describeRepair(repair: Repair, messages: readonly Message[]): string {
  if (repair.type === 'noOutputSchema') return 'only the prompt asks for the output schema';
  if (repair.type === 'outputLimit') return `maxOutputTokens is lowered to ${repair.tokens}`;
  if ('name' in repair)
    return `the tool "${repair.name}" ${repair.type === 'noTool' ? 'is left out' : 'has a simpler schema'}`;
  const position = messages.findIndex(({ id }) => id === repair.message);
  const message = messages[position]!;
  const number = position + 1;
  const fileName = (index: number) => JSON.stringify(oneLine(filesOf(message)[index]!.file.name));
  const toolName = (index: number) => JSON.stringify(message.role === 'tool' ? message.content[index]!.name : '');
  switch (repair.type) {
    case 'file':
      return `the file ${fileName(repair.index)} is replaced by a note`;
    case 'filesThrough':
      return `the file ${fileName(repair.index)} and any before it are replaced by notes`;
    case 'continuityThrough':
      return "earlier reasoning and the provider's own tool calls are left out";
    case 'result':
      return `result ${repair.index + 1} in message ${number}, of ${toolName(repair.index)}, is replaced by a note`;
    case 'text':
    case 'step':
      return `message ${number} is replaced by a note`;
    case 'messagesThrough':
      return `the first ${number} messages are left out`;
  }
}
