// A TCP proxy on loopback that puts distance between a side and Postgres, and counts the round trips.
import { once } from 'node:events';
import { connect, createServer } from 'node:net';

/** Returns the `url` to connect to, `roundTripMs` to set, and `roundTrips` to read. */
export async function startProxy(databaseUrl) {
  const target = new URL(databaseUrl);
  const proxy = { roundTripMs: 0, roundTrips: 0 };

  function forward(from, to) {
    // Timers of one length fire in the order in which they were set, so the bytes keep their order.
    const later = (action) => (proxy.roundTripMs ? setTimeout(() => action(), proxy.roundTripMs / 2) : action());
    from.on('data', (bytes) => later(() => to.write(bytes)));
    from.on('close', () => later(() => to.end()));
    from.on('error', () => to.destroy());
  }

  const server = createServer({ noDelay: true }, (client) => {
    const database = connect({ host: target.hostname, port: Number(target.port), noDelay: true });
    forward(client, database);
    forward(database, client);
    // Statements that are sent before any answer has come share one round trip.
    let awaitsAnswer = false;
    client.on('data', () => {
      if (!awaitsAnswer) proxy.roundTrips++;
      awaitsAnswer = true;
    });
    database.on('data', () => (awaitsAnswer = false));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const url = new URL(databaseUrl);
  url.port = server.address().port;
  return Object.assign(proxy, { url: url.href });
}
