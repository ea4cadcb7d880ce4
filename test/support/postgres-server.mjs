import { execFile, execFileSync, spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { chownSync, existsSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';
import { promisify } from 'node:util';
import pg from 'pg';

const DEBIAN = '/usr/lib/postgresql';

/** The folder that holds Postgres's programs, if this machine has them. */
export function findPostgres() {
  const { LONGHAUL_TEST_POSTGRES_BIN: given, PATH = '' } = process.env;
  const versions = existsSync(DEBIAN) ? readdirSync(DEBIAN).sort((a, b) => b - a) : [];
  const folders = given ? [given] : [...PATH.split(delimiter), ...versions.map((name) => join(DEBIAN, name, 'bin'))];
  const found = folders.find((folder) => ['initdb', 'postgres'].every((name) => existsSync(join(folder, name))));
  if (given && !found) throw new Error(`LONGHAUL_TEST_POSTGRES_BIN is ${given}, which lacks initdb or postgres.`);
  return found;
}

export async function freePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address();
  await once(server.close(), 'close');
  return port;
}

/** Runs SQL on a connection of its own, and returns the rows. */
export async function query(url, sql) {
  const client = new pg.Client(url);
  await client.connect();
  try {
    return (await client.query(sql)).rows;
  } finally {
    await client.end();
  }
}

/** Makes an empty database on the server at `url`, and returns its URL. */
export async function createDatabase(url) {
  const name = `test_${randomBytes(8).toString('hex')}`;
  await query(url, `CREATE DATABASE ${name}`);
  return new URL(name, url).href;
}

/** Postgres refuses to run as root. */
function unprivileged() {
  if (process.getuid?.() !== 0) return {};
  const id = (flag) => Number(execFileSync('id', [flag, 'nobody']));
  return { uid: id('-u'), gid: id('-g') };
}

/**
 * A throwaway server on a free loopback port. `stop`, `crash`, `start` and `restart` keep its data and its port;
 * `destroy` removes it. `settings` are Postgres's own, such as `{ fsync: 'off' }`. `files` are
 * written into its data folder, such as `pg_hba.conf` or `server.crt`.
 */
export async function startPostgres({ bin = findPostgres(), settings = {}, files = {} } = {}) {
  if (!bin) throw new Error('Postgres was not found. Install it, or set LONGHAUL_TEST_POSTGRES_BIN.');
  const root = mkdtempSync(join(tmpdir(), 'longhaul-postgres-'));
  const [data, passwordFile] = [join(root, 'data'), join(root, 'password')];
  const options = { ...unprivileged(), cwd: root };
  const password = randomBytes(12).toString('hex');
  writeFileSync(passwordFile, password);
  if (options.uid) for (const path of [root, passwordFile]) chownSync(path, options.uid, options.gid);
  const login = ['-U', 'longhaul', '--pwfile', passwordFile, '--auth', 'scram-sha-256'];
  await promisify(execFile)(join(bin, 'initdb'), [data, ...login, '-E', 'UTF8', '--no-locale', '--no-sync'], options);

  for (const [name, content] of Object.entries(files)) {
    writeFileSync(join(data, name), content, { mode: 0o600 });
    if (options.uid) chownSync(join(data, name), options.uid, options.gid);
  }

  const port = await freePort();
  const all = { listen_addresses: '127.0.0.1', port, unix_socket_directories: '', max_connections: 200, ...settings };
  const args = ['-D', data, ...Object.entries(all).map(([name, value]) => `--${name}=${value}`)];
  let child, exited;

  async function start() {
    child = spawn(join(bin, 'postgres'), args, { ...options, stdio: ['ignore', 'ignore', 'pipe'] });
    exited = once(child, 'close');
    await new Promise((resolve, reject) => {
      let log = '';
      child.stderr.on('data', (text) => {
        log = log.slice(-2000) + text;
        if (log.includes('ready to accept connections')) resolve();
      });
      exited.then(() => reject(new Error(`Postgres did not start:\n${log}`)), reject);
    });
  }
  async function end(signal) {
    child.kill(signal);
    await exited;
  }
  const onExit = () => child.kill('SIGQUIT');
  process.on('exit', onExit);
  await start();

  return {
    url: `postgres://longhaul:${password}@127.0.0.1:${port}/postgres`,
    data,
    start,
    stop: () => end('SIGINT'),
    /** Ends it with nothing flushed, so that the next start has to recover. */
    crash: () => end('SIGQUIT'),
    restart: () => end('SIGINT').then(start),
    async destroy() {
      process.off('exit', onExit);
      await end('SIGQUIT');
      rmSync(root, { recursive: true, force: true });
    },
  };
}
