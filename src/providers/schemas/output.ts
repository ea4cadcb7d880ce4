import type { JsonSchema } from '../../core/json.js';
import type { Capabilities } from '../capabilities.js';
import { mapSchema, moveToDescription, propertiesOf, requiredOf } from './walk.js';

/** What OpenAI's strict mode takes. Servers that imitate it take no more. */
const FORMATS: unknown[] = ['date-time', 'time', 'date', 'duration', 'email', 'hostname', 'ipv4', 'ipv6', 'uuid'];
const REFUSED_KEYWORDS = [
  'contains',
  'minContains',
  'maxContains',
  'contentEncoding',
  'contentMediaType',
  'contentSchema',
  'dependencies',
  'dependentRequired',
  'dependentSchemas',
  'maxProperties',
  'unevaluatedItems',
  'unevaluatedProperties',
];
/** Also finds back references and Unicode classes, which the same engines lack. */
const LOOKAROUND = /\(\?<?[=!]|\\[1-9kpP]/;

function refusedKeywords(schema: JsonSchema, patterns: Capabilities['patterns']): string[] {
  const refused = REFUSED_KEYWORDS.filter((keyword) => keyword in schema);
  if ('format' in schema && !FORMATS.includes(schema.format)) refused.push('format');
  const { pattern } = schema;
  if (typeof pattern === 'string' && (patterns === 'none' || LOOKAROUND.test(pattern))) refused.push('pattern');
  return refused;
}

/** The schema with the rules that the API would refuse moved into descriptions, and the keywords of those rules. */
export function withoutRefusedRules(
  original: JsonSchema,
  { patterns }: Capabilities,
): { schema: JsonSchema; keywords: string[] } {
  if (patterns === 'all') return { schema: original, keywords: [] };
  const keywords = new Set<string>();
  const schema = mapSchema(original, (copy) => {
    for (const keyword of refusedKeywords(copy, patterns)) {
      moveToDescription(copy, keyword);
      keywords.add(keyword);
    }
  });
  return { schema, keywords: [...keywords].sort() };
}

export function countOptionalProperties(schema: JsonSchema): number {
  let count = 0;
  mapSchema(schema, (part) => {
    count += Object.keys(propertiesOf(part)).filter((name) => !requiredOf(part).includes(name)).length;
  });
  return count;
}
