import { randomBytes, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { serve as listen } from '@hono/node-server';
import { Client } from '@temporalio/client';
import { defaultPayloadConverter } from '@temporalio/common';
import Sqlite from 'libsql';
import { RetryableToolError, startWorker } from 'longhaul';
import { connect, encryptionCodec } from 'longhaul/client';
import { createGateway } from 'longhaul/gateway';
import pg from 'pg';
import { describe, expect, onTestFinished, test } from 'vitest';
import { decodePayloads } from '../../dist/gateway/codec.js';
import {
  call,
  runtime,
  scratch,
  scriptedConfig,
  simpleTool,
  temporal,
  temporalCli,
  until,
} from '../support/harness.js';
import { freshDatabase, noPostgres } from '../support/postgres.js';

const newKey = (encoding = 'base64') => randomBytes(32).toString(encoding);
const corner = (encryptionKey?) => ({ ...runtime, home: scratch(), taskQueue: randomUUID(), encryptionKey });
const echo = () => ({ a: scriptedConfig(({ messages }) => `${messages.length}`) });

function open(options) {
  const client = connect(options);
  onTestFinished(() => client.close());
  return client;
}

async function serve(options, agents = echo()) {
  const worker = await startWorker({ agents }, options);
  onTestFinished(() => worker.stop());
  return { worker, client: open(options) };
}

/** Another service's Temporal client, which has the key but no store. */
const callerWith = (key) =>
  new Client({ connection: temporal.connection, dataConverter: { payloadCodecs: [encryptionCodec(key)] } });

const encrypted = async (key, value) =>
  (await encryptionCodec(key).encode([defaultPayloadConverter.toPayload(value)]))[0];

const signalRaw = (workflowId, payload) =>
  temporal.workflowService.signalWorkflowExecution({
    namespace: 'default',
    workflowExecution: { workflowId },
    signalName: 'send',
    input: { payloads: [payload] },
  });

function rowsOf({ home }, sql) {
  const database = new Sqlite(join(home, 'store.db'));
  onTestFinished(() => void database.close());
  return database.prepare(sql).all();
}

describe('what reaches the disk', () => {
  const PLACES = ['message', 'argument', 'small', 'offloaded', 'retried', 'provider', 'child', 'malformed'];
  const marker = Object.fromEntries(PLACES.map((place) => [place, `${place}${randomBytes(8).toString('hex')}`]));

  /** The text itself, and its base64 at each of the three alignments. */
  const formsOf = (text) => [text, ...[0, 1, 2].map((skip) => btoa(text.slice(skip)).slice(0, -4))];

  async function markersOnDisk(encryptionKey) {
    const options = { home: scratch(), encryptionKey };
    let failures = 0;
    const tools = [
      simpleTool('small', () => marker.small),
      simpleTool('large', () => marker.offloaded.repeat(4000)),
      simpleTool('flaky', () => {
        if (failures++) return 'fine';
        throw new RetryableToolError(marker.retried, { retryAfterMs: 1 });
      }),
    ];
    const script = [
      call('small', { text: marker.argument }),
      call('large'),
      call('flaky'),
      { error: { status: 401, message: marker.provider } },
      { error: { status: 401, message: marker.child } },
    ];
    const { worker, client } = await serve(options, { a: scriptedConfig(script, { tools }) });
    const { error } = await client.session('s', { agent: 'a' }).send(marker.message).final;
    expect([error.message, failures]).toEqual([expect.stringContaining(marker.provider), 2]);

    const { workflow } = await client.backend.temporal();
    const failureOf = (start) =>
      workflow
        .execute('agentSession', {
          workflowId: randomUUID(),
          taskQueue: 'longhaul',
          args: [{ agent: 'a', closeWhenIdle: true, ...start }],
        })
        .catch(({ cause }) => cause);
    const failure = await failureOf({ message: 'Hi' });
    expect(failure.message).toContain(marker.child);
    expect(!!failure.failure.encodedAttributes).toBe(!!encryptionKey);
    const schema = { $ref: marker.malformed };
    expect((await failureOf({ message: 'Hi', schema })).message).toContain(marker.malformed);
    await client.close();
    await worker.stop();

    const foundIn = (prefix) => {
      const names = readdirSync(options.home).filter((name) => name.startsWith(prefix));
      const bytes = Buffer.concat(names.map((name) => readFileSync(join(options.home, name))));
      return PLACES.filter((place) => formsOf(marker[place]).some((form) => bytes.includes(form)));
    };
    return { temporal: foundIn('temporal.db'), store: foundIn('store.db'), log: foundIn('server.log') };
  }

  test('with a key, no message, tool call, result or error is in Temporal or the store', async () => {
    expect(await markersOnDisk(newKey())).toEqual({ temporal: [], store: [], log: [] });
  });

  test('without one, the same search finds them all', async () => {
    const found = await markersOnDisk(undefined);
    expect(found.temporal).toEqual(PLACES);
    expect(found.store).toEqual(expect.arrayContaining(PLACES.filter((place) => place !== 'retried')));
  });
});

test('a key that is not 32 bytes is refused with a way to make one, and is not repeated', async () => {
  for (const key of [
    'correct horse',
    randomBytes(16).toString('hex'),
    randomBytes(33).toString('base64'),
    `${newKey()},`,
  ]) {
    const error = await open(corner(key))
      .list()
      .catch((thrown) => thrown);
    expect(error).toMatchObject({ code: 'INVALID_OPTION', message: expect.stringContaining('openssl rand') });
    expect(error.message).not.toContain(key.slice(0, 10));
  }
});

test(
  'a running session survives turning encryption on and a rotation, and the store then needs both keys',
  { tags: ['slow'] },
  async () => {
    const [old, next, options, id] = [newKey(), newKey('hex'), corner(), randomUUID()];
    for (const [index, encryptionKey] of [undefined, old, `${next}, ${old}`].entries()) {
      const { worker, client } = await serve({ ...options, encryptionKey });
      const session = client.session(id, { agent: 'a' });
      expect((await session.send('Hi').final).response).toBe(`${2 * index + 1}`);
      expect((await session.snapshot()).messages).toHaveLength(2 * index + 2);
      await worker.stop();
    }
    for (const encryptionKey of [undefined, old, next, newKey()]) {
      await expect(open({ ...options, encryptionKey }).list()).rejects.toMatchObject({
        code: 'ENCRYPTION_KEY_MISSING',
      });
    }
    const oldAsHex = Buffer.from(old, 'base64').toString('hex');
    expect(await open({ ...options, encryptionKey: `${oldAsHex},${next}` }).list()).toHaveLength(1);
  },
);

test.skipIf(noPostgres)('Postgres holds only ciphertext, and refuses a process with no key', async () => {
  const options = { ...corner(newKey()), store: await freshDatabase() };
  const { client } = await serve(options);
  expect((await client.session(randomUUID(), { agent: 'a' }).send('x'.repeat(50_000)).final).ok).toBe(true);
  const database = new pg.Client(options.store);
  await database.connect();
  onTestFinished(() => database.end());
  const { rows } = await database.query(
    "SELECT table_schema, table_name FROM information_schema.columns WHERE column_name = 'data' AND table_schema <> 'pg_catalog'",
  );
  const values = [];
  for (const table of rows)
    values.push(...(await database.query(`SELECT data FROM ${table.table_schema}.${table.table_name}`)).rows);
  expect(new Set(values.map(({ data }) => data.split(':')[0]))).toEqual(new Set(['aes256gcm']));
  await expect(open({ ...options, encryptionKey: undefined }).list()).rejects.toMatchObject({
    code: 'ENCRYPTION_KEY_MISSING',
  });
});

test(
  'plain signals still work, damaged ones are refused, and one under a missing key waits for that key',
  { tags: ['slow'] },
  async () => {
    const [key, other, id] = [newKey(), newKey(), randomUUID()];
    const options = corner(key);
    const { worker, client } = await serve(options);
    const handle = callerWith(key).workflow.getHandle(id);
    await client.session(id, { agent: 'a' }).send('Hi').final;

    const good = await encrypted(key, 'Never');
    await signalRaw(id, { ...good, data: good.data.map((byte, index) => (index === 30 ? byte ^ 1 : byte)) });
    await signalRaw(id, { ...good, data: good.data.subarray(0, 5) });
    await signalRaw(id, { ...good, metadata: { ...good.metadata, 'encryption-key-id': Buffer.from('0'.repeat(16)) } });
    await temporal.workflow.getHandle(id).signal('send', { id: 'plain', message: 'Hi' });
    await expect.poll(() => handle.query('outcome', 'plain')).toMatchObject({ response: '3' });
    expect((await handle.query('status')).refused).toHaveLength(3);

    await signalRaw(id, await encrypted(other, { id: 'early', message: 'Hi' }));
    await until(async () =>
      (await handle.fetchHistory()).events.some((event) => event.workflowTaskFailedEventAttributes),
    );
    await worker.stop();
    await serve({ ...options, encryptionKey: `${key},${other}` });
    await expect.poll(() => handle.query('outcome', 'early')).toMatchObject({ response: '5' });
  },
);

test('a large answer stays out of the store, and equal blobs are stored once, but only within a session', async () => {
  const [key, id] = [newKey(), randomUUID()];
  const options = corner(key);
  const reply = 'r'.repeat(50_000);
  const { client } = await serve(options, { a: scriptedConfig(() => ({ text: [reply] })) });
  const sent = client.session(id, { agent: 'a' }).send('Hi');
  await sent.final;
  expect((await callerWith(key).workflow.getHandle(id).query('outcome', sent.id)).response === reply).toBe(true);

  const { workflow } = await client.backend.temporal();
  const hashes = (session) => rowsOf(options, `SELECT hash FROM blobs WHERE session = '${session}'`);
  const [one, two] = [randomUUID(), randomUUID()];
  for (const workflowId of [one, one, two]) {
    await workflow.signalWithStart('agentSession', { workflowId, taskQueue: 'idle', signal: 'x', signalArgs: [reply] });
  }
  expect([hashes(one).length, hashes(two).length]).toEqual([1, 1]);
  expect(hashes(one)).not.toEqual(hashes(two));
  expect((await encrypted(key, 'yes')).data).not.toEqual((await encrypted(key, 'yes')).data);
});

test('a process with another store and key is told about the store', async () => {
  const [options, id] = [corner(newKey()), randomUUID()];
  await (await serve(options)).client.session(id, { agent: 'a' }).send('Hi').final;
  for (const taskQueue of [options.taskQueue, randomUUID()]) {
    const stranger = open({ ...corner(newKey()), taskQueue }).session(id, { agent: 'a' });
    await expect(stranger.send('Hi').final).rejects.toMatchObject({ code: 'STORE_MISMATCH' });
  }
});

test("with the gateway's token, the temporal CLI shows encrypted and offloaded payloads, signals and queries", async () => {
  const [id, token] = [randomUUID(), randomUUID()];
  const { client } = await serve(corner(newKey()));
  await client.session(id, { agent: 'a' }).send('offloaded '.repeat(5000)).final;
  const server = listen({ fetch: createGateway({ client, token }), hostname: '127.0.0.1', port: 0 });
  onTestFinished(() => void server.close());
  await once(server, 'listening');
  const endpoint = `http://127.0.0.1:${server.address().port}/codec`;
  const cli = (...args) =>
    temporalCli('workflow', ...args, '-w', id, '--codec-endpoint', endpoint, '--codec-auth', `Bearer ${token}`);

  await cli('signal', '--name', 'send', '--input', '{"id":"q","message":"a small secret"}');
  await expect.poll(() => cli('query', '--name', 'outcome', '--input', '"q"')).toContain('"response":"3"');
  const readable = (text) => ['a small secret', 'offloaded offloaded'].filter((part) => text.includes(part));
  expect(readable(await cli('show', '--detailed'))).toHaveLength(2);
  expect(readable(await temporalCli('workflow', 'show', '--detailed', '-w', id))).toEqual([]);
  for (const path of ['encode', 'decode'])
    expect((await fetch(`${endpoint}/${path}`, { method: 'POST', body: '{}' })).status).toBe(401);
});

test('the codec endpoint returns what it cannot decode as it came, and refuses other bodies', async () => {
  const client = open(corner(newKey()));
  const base64 = (bytes) => Buffer.from(bytes).toString('base64');
  const wire = ({ metadata, data }) => ({
    metadata: Object.fromEntries(Object.entries(metadata).map(([name, value]) => [name, base64(value)])),
    data: base64(data),
  });
  const metadata = { encoding: 'json/protobuf', messageType: 'temporal.api.sdk.v1.ExternalStorageReference' };
  const payloads = [
    await encrypted(newKey(), 'foreign'),
    defaultPayloadConverter.toPayload('plain'),
    { metadata, data: '{"driverName":"longhaul","claimData":{"session":"s","hash":"gone"}}' },
    { metadata, data: '{' },
  ].map(wire);
  expect(await decodePayloads(client, { payloads })).toEqual({ payloads });
  await expect(decodePayloads(client, { payloads: [7] })).rejects.toMatchObject({ code: 'INVALID_INPUT' });
});
