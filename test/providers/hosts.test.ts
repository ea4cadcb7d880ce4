// A host is known by its domain, which no test may reach, so these stop at the body that would be sent.
import { expect, test } from 'vitest';
import { capabilitiesOf, hostOf } from '../../src/providers/capabilities.js';
import { requestBody } from '../../src/providers/chat/request.js';
import { fitRequest } from '../../src/providers/fit.js';
import { tools, user } from './helpers.js';

function bodyFor(domain, model, options) {
  const accepts = capabilitiesOf({ api: 'chat', host: hostOf(new URL(`https://${domain}/v1`)), model });
  return requestBody(fitRequest({ model, messages: [user('Hi')], tools: [], ...options }, accepts).request);
}

const outputSchema = { type: 'object', properties: { n: { type: 'number' } } };

test.each([
  ['api.openai.com', 'gpt-5.2', tools, true],
  ['api.openai.com.example.com', 'gpt-5.2', tools, false],
  ['api.deepseek.com', 'any-model', [], false],
  ['api.groq.com', 'openai/gpt-oss-120b', [], true],
  ['api.groq.com', 'openai/gpt-oss-120b', tools, false],
  ['api.groq.com', 'llama-3.1-8b-instant', [], false],
])('%s gets an output schema for %s only where it takes one: %#', (domain, model, offered, isSent) => {
  expect(bodyFor(domain, model, { outputSchema, tools: offered }).response_format !== undefined).toBe(isSent);
});

test.each([
  ['api.mistral.ai', 'codestral-latest', true, undefined],
  ['api.mistral.ai', 'magistral-medium-latest', true, 'high'],
  ['api.groq.com', 'qwen/qwen3.6-27b', true, 'default'],
  ['api.groq.com', 'llama-3.3-70b-versatile', true, undefined],
  ['api.x.ai', 'grok-4.7', false, 'low'],
  ['openrouter.ai', 'openai/gpt-6-astra', true, 'medium'],
])('%s gets an effort that %s takes', (domain, model, reasoning, effort) => {
  expect(bodyFor(domain, model, { reasoning, tools }).reasoning_effort).toBe(effort);
});

test('DeepSeek is forced to call a tool only with its reasoning off', () => {
  const forced = { tools, toolChoice: 'required' };
  expect(bodyFor('api.deepseek.com', 'deepseek-v4-pro', forced).tool_choice).toBe('auto');
  expect(bodyFor('api.deepseek.com', 'deepseek-v4-pro', { ...forced, reasoning: false })).toMatchObject({
    thinking: { type: 'disabled' },
    tool_choice: 'required',
  });
});
