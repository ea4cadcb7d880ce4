import { expect, test } from 'vitest';
import { conversationProblem } from '../../src/core/messages.js';
import { answer, calls, image, results, step, user } from './conversations.js';

test.each([
  ['no messages', []],
  ['results in any order', [user('Go'), calls('a', 'b'), results(['b', 'a']), answer('Done')]],
  ['an id that a later step uses again', [user('Go'), ...step('a'), ...step('a')]],
  ['a file with no text, and an empty result', [user([image('AAAA')]), ...step('a', '')]],
])('a conversation with %s is valid', (_name, messages) => {
  expect(conversationProblem(messages)).toBeUndefined();
});

test.each([
  ['must be an array', {}],
  ['message 0 is not a well-formed', [null]],
  ['message 0 is not a well-formed', [user(' \n')]],
  ['message 0 is not a well-formed', [user([image(undefined)])]],
  ['message 1 is not a well-formed', [user('Go'), { role: 'system', content: [] }]],
  ['"a" has no result', [user('Go'), calls('a')]],
  ['"b" has no result', [user('Go'), calls('a', 'b'), results(['a']), results(['b'])]],
  ['"a" has no result', [user('Go'), calls('a'), user('Wait'), results(['a'])]],
  ['message 1 answers "a"', [user('Go'), results(['a'])]],
  ['message 2 answers "a"', [user('Go'), calls('a'), results(['a', 'a'])]],
  ['message 1 holds no tool result', [user('Go'), results([])]],
  ['two tool calls the id "a"', [user('Go'), calls('a', 'a'), results(['a', 'a'])]],
])('an invalid conversation is explained: %s (%#)', (problem, messages) => {
  expect(conversationProblem(messages)).toContain(problem);
});
