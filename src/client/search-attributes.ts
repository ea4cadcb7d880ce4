import { SEARCH_ATTRIBUTES } from '../core/protocol.js';
import type { Backend } from './connection.js';

const NAMES = Object.values(SEARCH_ATTRIBUTES);

/** Asked by using them, since Temporal Cloud does not let a worker list them. */
export async function hasSearchAttributes(backend: Backend): Promise<boolean> {
  const client = await backend.temporal();
  const query = NAMES.map((name) => `${name} = "none"`).join(' AND ');
  return client
    .withDeadline(Date.now() + 2000, () => client.workflow.count(query))
    .then(
      () => true,
      () => false,
    );
}

export function registerCommand(namespace: string): string {
  return `temporal operator search-attribute create --namespace ${namespace} ${NAMES.map((name) => `--name ${name} --type Keyword`).join(' ')}`;
}
