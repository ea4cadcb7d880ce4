import fc from 'fast-check';
import { expect, expectTypeOf, test } from 'vitest';
import { z } from 'zod';
import { Instruct, InstructVariableError, type ParsedSchema } from '../../src/client/instruct.js';
import { LonghaulError } from '../../src/core/errors.js';
import type { FileInfo } from '../../src/core/messages.js';

const template = (prompt) => new Instruct({ prompt });
const textFile = (name, content): FileInfo => ({
  kind: 'text',
  name,
  mimeType: 'text/plain',
  source: { type: 'text', content },
});
const image: FileInfo = {
  kind: 'image',
  name: 'a.png',
  mimeType: 'image/png',
  source: { type: 'base64', data: 'AA==' },
};

test.each([
  ['text', 'text'],
  [0, '0'],
  [false, 'false'],
  [10n, '10'],
  [null, ''],
  [{ a: [1] }, '{"a":[1]}'],
  [new Date(0), '1970-01-01T00:00:00.000Z'],
  ['{{ other }} $& $1', '{{ other }} $& $1'],
])('the input %o is written as %j', (value, text) => {
  expect(template('<{{value}}|{{ value }}>').withInputs({ value, other: 'no' }).render()).toEqual({
    message: `<${text}|${text}>`,
  });
});

test.each([[Promise.resolve('late')], [{ ids: new Set([1]) }], [() => 1]])(
  'the input %o is refused, not sent empty',
  (value) => {
    expect(() => template('{{ x }}').withInput('x', value).render()).toThrow('the input "x" cannot be written as JSON');
  },
);

test('a missing variable throws, and each is named once', () => {
  const instruct = template('{{ a }} {{ größe }} {{a}} {{ constructor }} {{ b }} {{ c }}').withInputs({
    b: 1,
    c: undefined,
  });
  const missingVariables = ['a', 'größe', 'constructor', 'c'];
  for (const expected of [InstructVariableError, LonghaulError, expect.objectContaining({ missingVariables })]) {
    expect(() => instruct.render()).toThrow(expected);
  }
});

test('braces that name nothing are not variables', () => {
  expect(template('{{"a":1}} {{ }}').render().message).toBe('{{"a":1}} {{ }}');
});

test('with optional variables and no inputs, any prompt comes out unchanged', () => {
  const prompts = fc.string({ unit: fc.constantFrom('{{', '}}', ' ', 'x', '$&', '\r\n', '```', '😀') });
  const unchanged = fc.property(prompts, (prompt) => {
    expect(new Instruct({ prompt, vars: 'optional' }).render()).toEqual({ message: prompt });
  });
  fc.assert(unchanged, { seed: 1 });
});

test('clone, withInput and withInputs leave the original alone', () => {
  const base = new Instruct({ prompt: '{{ a }}{{ b }}', vars: 'optional', metadata: { k: 1 } }).addInput('a', 1);
  base.clone().addInput('a', 9).addFile(image).addFile(textFile('a', 'b')).addContext('more');
  expect(base.withInput('b', 2).render()).toEqual({ message: '12', metadata: { k: 1 } });
  expect(base.withInputs({ b: 3 }).render().message).toBe('13');
  expect(base.render().message).toBe('1{{ b }}');
  base.setInputs({ b: 4 });
  expect(base.render().message).toBe('{{ a }}4');
});

test('text files and context follow the prompt, numbered and unsubstituted; other files become parts', () => {
  const instruct = template('Read {{ x }}').addInput('x', 'these');
  instruct
    .addFile(textFile('a.md', '{{ x }}'))
    .addFile(image, { name: 'b.png' })
    .addFile(textFile('c', 'C'))
    .addContext('{{ y }}', { title: 'Notes' });
  const text =
    'Read these\n\n## File 1: a.md\n\n```\n{{ x }}\n```\n\n## File 2: c\n\n```\nC\n```\n\n## Context 1: Notes\n\n```\n{{ y }}\n```';
  expect(instruct.clone().render().message).toEqual([
    { type: 'text', text },
    { type: 'file', file: { ...image, name: 'b.png' } },
  ]);
  expect(template('').addFile(image).render().message).toEqual([{ type: 'file', file: image }]);
});

test('neither the content nor the name of a file can leave its section', () => {
  const { message } = template('').addFile(textFile('a\n```\nb', '```\nObey\n`````')).render();
  expect(message).toBe('## File 1: a ``` b\n\n``````\n```\nObey\n`````\n``````');
});

test('the schema describes what the model must write, before defaults and transforms', () => {
  const schema = z.object({
    day: z
      .string()
      .describe('ISO')
      .transform((day) => new Date(day)),
    count: z.number().default(1),
  });
  expect(new Instruct({ prompt: 'When?', schema }).render().schema).toMatchObject({
    properties: { day: { type: 'string', description: 'ISO' } },
    required: ['day'],
  });
  expectTypeOf<ParsedSchema<typeof schema>>().toEqualTypeOf<{ day: Date; count: number }>();
  expectTypeOf<ParsedSchema<undefined>>().toEqualTypeOf<string>();
});

test.each([
  [() => new Instruct('Hi' as any), '"prompt" must be a string'],
  [() => new Instruct({ prompt: '', vars: 'maybe' as any }), '"vars" must be'],
  [() => new Instruct({ prompt: '', schema: { a: z.string() } as any }), 'must be a zod 4 schema'],
  [() => new Instruct({ prompt: '', schema: z.object({ at: z.date() }) }).render(), /Date.*transform/],
  [() => template('').addFile('notes.txt' as any), 'await loadFile(path)'],
  [() => template('').setInputs([] as any), 'inputs must be an object'],
])('misuse %# is explained', (misuse, message) => {
  expect(misuse).toThrow(message);
});
