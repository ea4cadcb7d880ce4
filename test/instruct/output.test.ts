import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { z } from 'zod';
import { nativeSchema, readOutput, schemaProblem } from '../../src/activities/output.js';
import { textOf } from '../../src/core/messages.js';
import { withOutputInstruction } from '../../src/core/output.js';

const json = (schema) => ({ ...z.toJSONSchema(schema, { io: 'input' }) });
const city = json(z.object({ name: z.string(), size: z.number().default(1) }));

test('the instruction and schema follow the content, in either of its forms', () => {
  for (const content of ['Go', [{ type: 'text' as const, text: 'Go' }]]) {
    expect(textOf(withOutputInstruction(content, { $schema: 'x', type: 'number' }))).toMatch(
      /^Go\n\n.*JSON.*\n\{"type":"number"\}$/,
    );
  }
});

test.each([
  ' % ',
  '```json\n%\n```',
  '```\r\n%\r\n```\n',
  '````JSON\n%\n````',
  '```json%```',
  '```%```',
  '~~~\n%\n~~~',
])('an answer written as %j is read, with no field added or dropped', (form) => {
  const value = { name: '```', extra: true };
  expect(readOutput(form.replace('%', JSON.stringify(value)), city)).toEqual({ value });
});

test('any JSON value comes back as written', () => {
  const same = fc.property(fc.json(), (text) => {
    expect(readOutput(text, {})).toEqual({ value: JSON.parse(text) });
  });
  fc.assert(same, { seed: 1 });
});

test.each([
  ['', city, 'is empty'],
  ['Sure: {"name":"x"}', city, 'not JSON'],
  ['```\n```\n{"name":"x"}\n```\n```', city, 'not JSON'],
  ['{"name":1}', city, '/name must be string'],
  ['{"name":"x","size":1e999}', city, 'too large'],
  ['{}', { required: ['constructor'] }, "required property 'constructor'"],
  ['{"b":1}', { additionalProperties: false }, 'additional properties: "b"'],
  ['"c"', { enum: ['a', 'b'] }, '["a","b"]'],
  ['[1]', { $schema: 'http://json-schema.org/draft-07/schema#', items: [{ type: 'string' }] }, '/0 must be string'],
])('the answer %j is refused', (text, schema, problem) => {
  expect(readOutput(text, schema)).toEqual({ problem: expect.stringContaining(problem) });
});

test('an answer nested too deep to store is refused', () => {
  expect(readOutput('['.repeat(5000) + ']'.repeat(5000), {})).toEqual({ problem: expect.stringContaining('deep') });
});

test('the check agrees with zod, also where many errors are found and discarded', () => {
  const wide = z.object(Object.fromEntries('abcdefgh'.split('').map((key) => [key, z.number()])));
  const tree = z.object({
    get a() {
      return z.array(z.union([wide, tree, z.null()])).optional();
    },
  });
  const schema = z.union([wide, z.array(tree), z.tuple([z.string(), z.boolean()])]);
  const { value } = fc.letrec((tie) => ({
    value: fc.oneof(
      { maxDepth: 4 },
      fc.constantFrom(null, 1, 's', true),
      fc.array(tie('value'), { maxLength: 2 }),
      fc.dictionary(fc.constantFrom('a', 'b'), tie('value')),
    ),
  }));
  const verdicts = fc.sample(value, { seed: 1, numRuns: 500 }).map((sample) => {
    const valid = 'value' in readOutput(JSON.stringify(sample), json(schema));
    expect(valid, JSON.stringify(sample)).toBe(schema.safeParse(sample).success);
    return valid;
  });
  expect(new Set(verdicts).size).toBe(2);
});

test.each([
  [z.number().multipleOf(0.01), 19.99],
  [z.string().regex(new RegExp('^a\\-b$')), 'a-b'],
  [z.email(), 'a@example.com'],
  [z.iso.datetime(), '2020-01-01T00:00:00Z'],
  [z.emoji(), '😀'],
])('what zod accepts is accepted: %#', (schema, value) => {
  expect(readOutput(JSON.stringify(value), json(schema))).toEqual({ value });
});

test.each([
  [{ type: 'strin' }, '/type must be equal to one of'],
  [{ pattern: '(' }, 'Invalid regular expression'],
  [{ $ref: '#/$defs/gone' }, 'does not hold'],
  [{ $ref: '#' }, 'without end'],
  [{ $async: true }, '$async'],
  [{ $schema: 'draft-03' }, 'must name draft'],
  [{ description: 'x'.repeat(200_000) }, 'above the limit'],
])('unusable schema %# is refused', (schema, problem) => {
  expect(schemaProblem(schema)).toContain(problem);
});

test('a $ref reaches neither the network nor the schema of another caller', async () => {
  let connections = 0;
  const server = createServer((_request, response) => response.end('{}')).on('connection', () => connections++);
  await new Promise<void>((resolve) => server.listen(0, '127.0.0.1', resolve));
  onTestFinished(() => void server.close());
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/schema`;
  expect(schemaProblem({ $id: url, type: 'string' })).toBeUndefined();
  expect(schemaProblem({ $ref: url })).toContain('does not hold');
  await (await fetch(url)).text();
  expect(connections).toBe(1);
});

test('a pattern that backtracks without end is interrupted, and the schema still works', () => {
  const schema = { type: 'string', pattern: '^(a+)+$' };
  expect(readOutput(`"${'a'.repeat(60)}!"`, schema)).toEqual({ problem: expect.stringContaining('took over') });
  expect(readOutput('"aa"', schema)).toEqual({ value: 'aa' });
});

test('references that multiply are refused in little memory', () => {
  const doubling = Array.from({ length: 40 }, (_, n) => [n, { anyOf: Array(2).fill({ $ref: `#/$defs/${n + 1}` }) }]);
  const before = process.resourceUsage().maxRSS;
  expect(
    schemaProblem({ $ref: '#/$defs/0', $defs: { ...Object.fromEntries(doubling), 40: { type: 'string' } } }),
  ).toContain('took over');
  expect(process.resourceUsage().maxRSS - before).toBeLessThan(150 * 1024);
});

test('native modes get a schema with closed objects', () => {
  const inner = { type: 'object', properties: { a: { type: 'string' } }, required: ['a'], additionalProperties: false };
  expect(nativeSchema(json(z.object({ list: z.array(z.object({ a: z.string() }).nullable()) })))).toEqual({
    type: 'object',
    properties: { list: { type: 'array', items: { anyOf: [inner, { type: 'null' }] } } },
    required: ['list'],
    additionalProperties: false,
  });
});

const node = z.object({
  get children() {
    return z.array(node);
  },
});

test.each(
  Object.entries({
    array: z.array(z.string()),
    union: z.union([z.object({ a: z.string() }), z.object({ b: z.string() })]),
    record: z.object({ counts: z.record(z.string(), z.number()) }),
    'loose object': z.looseObject({ a: z.string() }),
    'untyped value': z.object({ a: z.unknown() }),
    recursion: node,
  }),
)('native modes are not given a schema with: %s', (_name, schema) => {
  expect(nativeSchema(json(schema))).toBeUndefined();
});
