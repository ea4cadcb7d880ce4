// How long the console takes to show the end of a long session. It needs Chromium.
import { once } from 'node:events';
import { connect } from '../dist/client/index.js';
import { createGateway } from '../dist/gateway/index.js';
import { serve } from '../node_modules/@hono/node-server/dist/index.mjs';
import { launchBrowser } from '../test/support/browser.mjs';
import { fillSession } from '../test/support/long-session.mjs';
import { atBothSizes } from './report.mjs';
import { address, home } from './rig.mjs';

const client = connect({ address, home });
const gateway = createGateway({ client, token: 'bench', console: { agents: ['a'] } });
const server = serve({ fetch: gateway.fetch, port: 0, hostname: '127.0.0.1' });
await once(server, 'listening');
const browser = await launchBrowser();
for (const steps of [500, 5000]) await fillSession(await client.backend.store(), `steps-${steps}`, steps);

let page;
const figures = await atBothSizes(500, async (steps) => {
  await page?.close();
  page = await browser.newPage();
  await page.goto(`http://127.0.0.1:${server.address().port}/#token=bench`);
  return async () => {
    await page.evaluate((hash) => (location.hash = hash), `session=steps-${steps}`);
    await page.getByText(`Step ${steps - 1}.`).waitFor();
  };
});
console.log(`The last step of 500 / 5,000 shows after ${figures} ms`);
await browser.close();
process.exit();
