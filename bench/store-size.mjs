import Sqlite from '../node_modules/libsql/index.js';
import { query } from '../test/support/postgres-server.mjs';

/** The pages in use. Free pages are left out, as the next writes take them. */
export function sqliteBytes(path) {
  const database = new Sqlite(path, { timeout: 5000 });
  const pragma = (name) => database.prepare(`PRAGMA ${name}`).all()[0][name];
  const bytes = (pragma('page_count') - pragma('freelist_count')) * pragma('page_size');
  database.close();
  return bytes;
}

/** The tables and their indexes, less the dead rows that Postgres would reclaim by itself later. */
export async function postgresBytes(url) {
  const tables = await query(url, 'SELECT relid::regclass::text AS name FROM pg_stat_user_tables');
  await query(url, `VACUUM FULL ${tables.map(({ name }) => name).join(', ')}`);
  const [{ bytes }] = await query(url, 'SELECT sum(pg_total_relation_size(relid)) AS bytes FROM pg_stat_user_tables');
  return Number(bytes);
}
