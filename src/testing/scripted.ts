import { refuseUnknownOptions } from '../core/options.js';
import type { ModelRequest, Provider, StreamEvent } from '../core/provider.js';
import { classifyFailure } from '../providers/failures.js';
import { play, type Script } from './script.js';

export interface ScriptedProviderOptions {
  /** `false` leaves `requests` empty, so that a long run holds on to no old conversation. */
  record?: boolean;
}

export interface ScriptedProvider extends Provider {
  readonly requests: ModelRequest[];
  /** Counts requests even when they are not recorded. */
  readonly requestCount: number;
}

/** Keeps the conversation as it was without copying it, although the caller may go on appending to the array. */
function recorded(request: ModelRequest): ModelRequest {
  const { messages } = request;
  const { length } = messages;
  return {
    ...request,
    get messages() {
      return messages.length === length ? messages : messages.slice(0, length);
    },
  };
}

/** A provider that plays a script in this process. */
export function scriptedProvider(script: Script, options: ScriptedProviderOptions = {}): ScriptedProvider {
  refuseUnknownOptions('scriptedProvider()', options, ['record']);
  const { record = true } = options;
  const requests: ModelRequest[] = [];
  let count = 0;
  return {
    name: 'scripted',
    requests,
    get requestCount() {
      return count;
    },
    async *stream(request): AsyncGenerator<StreamEvent> {
      const { signal, messages } = request;
      signal.throwIfAborted();
      if (record) requests.push(recorded(request));
      for await (const beat of play(script, request, { index: count++, inputTokens: messages.length, signal })) {
        if (beat.type === 'error') throw classifyFailure(beat.error, { label: 'The scripted model' });
        if (beat.type !== 'call') {
          yield beat;
          continue;
        }
        yield { type: 'tool-call', id: beat.id, name: beat.name };
        for (const delta of beat.fragments) yield { type: 'tool-arguments', delta };
      }
    },
  };
}
