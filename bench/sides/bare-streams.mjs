// The floor of streaming: the model's streams are read, with no Temporal, no store and no further reader.
import { request } from 'node:http';
import OpenAI from 'openai';
import { Audience } from '../audience.mjs';
import { baseURL, serve } from './serve.mjs';

const bodyOf = (task) => ({
  model: 'bench',
  stream: true,
  tools: [{ type: 'function', function: { name: 'read' } }],
  messages: [{ role: 'user', content: JSON.stringify(task) }],
});
const openai = new OpenAI({ baseURL, apiKey: 'none' });

const READERS = {
  async *http(task) {
    const response = await new Promise((resolve, reject) =>
      request(`${baseURL}/chat/completions`, { method: 'POST' }, resolve)
        .on('error', reject)
        .end(JSON.stringify(bodyOf(task))),
    );
    let unfinished = '';
    for await (const text of response.setEncoding('utf8')) {
      const events = (unfinished + text).split('\n\n');
      unfinished = events.pop();
      for (const event of events) {
        if (event === 'data: [DONE]') continue;
        const { content } = JSON.parse(event.slice('data: '.length)).choices[0].delta;
        if (content) yield content;
      }
    }
  },
  async *openai(task) {
    for await (const { choices } of await openai.chat.completions.create(bodyOf(task)))
      if (choices[0].delta.content) yield choices[0].delta.content;
  },
};

const readStream = READERS[process.argv[2]];
const audience = new Audience();
serve({ join: (task) => audience.listen(readStream(task)), p99: (ms) => audience.p99(ms) });
