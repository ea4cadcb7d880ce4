import { textOf } from '../../src/core/messages.js';
import { ReplyBuilder } from '../../src/core/reply.js';

export const user = (content) => ({ role: 'user', content });

/** Makes one request and folds the stream as the model activity does. */
export async function ask(provider, fields = {}, onEvent = (_event) => {}) {
  const signal = new AbortController().signal;
  const request = { model: 'test-model', messages: [user('Hi')], tools: [], signal, ...fields };
  const builder = new ReplyBuilder('reply');
  const events = [];
  for await (const event of provider.stream(request)) {
    events.push(event);
    builder.add(event);
    onEvent(event);
  }
  const { content } = builder.finish();
  const finish = events.find((event) => event.type === 'finish');
  const origin = { provider: provider.name, model: request.model };
  const message = { role: 'assistant', id: 'reply', ...origin, content, finishReason: finish?.reason };
  return { events, finish, content, message, text: textOf(content) };
}
