import { randomUUID } from 'node:crypto';
import { serve } from '@hono/node-server';
import { createAgentTool, startWorker } from 'longhaul';
import { connect } from 'longhaul/client';
import { createGateway } from 'longhaul/gateway';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { chromiumPath, launchBrowser } from '../support/browser.mjs';
import { call, gate, pendingOf, runtime, scriptedConfig, simpleTool } from '../support/harness.js';
import { fillSession } from '../support/long-session.mjs';

if (!chromiumPath && process.env.CI) throw new Error('Chromium is not installed');

describe.skipIf(!chromiumPath)('the console (skipped without chromium on PATH)', { tags: ['slow'] }, () => {
  let browser;
  beforeAll(async () => void (browser = await launchBrowser()));
  afterAll(() => browser.close());

  async function open(agent, { hash = '#token=console-token', withWorker = true, ...pageOptions } = {}) {
    const options = { ...runtime, taskQueue: randomUUID() };
    const work = async () => {
      const worker = await startWorker({ agents: { a: agent } }, options);
      onTestFinished(() => worker.stop());
    };
    if (withWorker) await work();
    const client = connect(options);
    const gateway = createGateway({ client, token: 'console-token', console: { agents: ['a'] } });
    const http = await new Promise((resolve) => {
      const started = serve(
        { fetch: gateway.fetch, port: 0, hostname: '127.0.0.1', overrideGlobalObjects: false },
        () => resolve(started),
      );
    });
    const url = `http://127.0.0.1:${http.address().port}/`;
    const page = await browser.newPage(pageOptions);
    const requested = [];
    await page.route(
      '**',
      (route) => (
        requested.push(route.request().url()),
        route.request().url().startsWith(url) ? route.continue() : route.abort()
      ),
    );
    onTestFinished(async () => {
      await page.close();
      await gateway.close({ graceMs: 0 });
      http.close().closeAllConnections();
      await client.close();
    });
    await page.goto(url + hash);
    const say = async (text) => {
      await page.getByLabel('Message').fill(text);
      await page.keyboard.press('Enter');
    };
    const answers = () => expect.poll(() => page.locator('.markdown').allInnerTexts());
    const press = (name) => page.getByRole('button', { name, exact: true }).click();
    return {
      page,
      url,
      client,
      say,
      answers,
      press,
      work,
      requested,
      sees: (text) => page.getByText(text).first().waitFor(),
    };
  }

  test('signs in, streams, and after a retry and a reload in mid-stream has lost and doubled nothing', async () => {
    const held = gate();
    const words = Array.from({ length: 600 }, (_, index) => `w${index} `);
    const provider = {
      calls: 0,
      async *stream() {
        if (!this.calls++) return yield { type: 'text', delta: 'void' };
        for (const delta of words) yield { type: 'text', delta };
        await held.opened;
        yield { type: 'text', delta: '**end**' };
        yield { type: 'finish', reason: 'end_turn', usage: { in: 77, out: 1 } };
      },
    };
    const { page, say, answers, sees } = await open({ provider, model: 'm' }, { hash: '' });
    await page.getByLabel('Token').fill('console-token');
    await page.keyboard.press('Enter');
    await sees('New session');
    await page.getByRole('option', { name: 'a', exact: true }).waitFor({ state: 'attached' });
    await say('Hello');
    await answers().toEqual([words.join('').trim()]);
    await page.reload();
    await answers().toEqual([words.join('').trim()]);
    held.open();
    await answers().toEqual([`${words.join('')}end`]);
    await Promise.all([sees(/^Retry/), sees('last 77 tokens'), page.locator('strong').waitFor()]);
  });

  test('approves an edited input from the inbox by keyboard, and stops a turn, at phone width', async () => {
    const paid = [];
    const tools = [simpleTool('pay', ({ euros }) => paid.push(euros), { needsApproval: true })];
    const { page, say, press, sees } = await open(
      scriptedConfig(() => call('pay', { euros: 5 }), { tools }),
      { hash: '#token=console-token&new', viewport: { width: 360, height: 700 } },
    );
    await page.getByRole('option', { name: 'a', exact: true }).waitFor({ state: 'attached' });
    await say('Pay');
    await sees('Allow pay?');
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(360);
    await page.getByRole('link', { name: /Approvals/ }).press('Enter');
    await page.getByRole('heading', { name: 'Approvals' }).waitFor();
    await page.getByLabel('Input').fill('{"euros": 4}');
    for (const key of ['Tab', 'Tab', 'Enter']) await page.keyboard.press(key);
    await expect.poll(() => paid).toEqual([4]);
    await page.goBack();
    await sees('Allow pay?');
    await press('Stop');
    await sees(/^Done/);
    expect([paid, await page.getByText('Allow pay?').count()]).toEqual([[4], 0]);
  });

  test('says why a session is stalled and why its turn failed, and retries it', async () => {
    const held = gate();
    const replies = [
      { error: { status: 529, message: 'Too busy.', retryAfterMs: 1500 } },
      { error: { status: 401, message: 'The key was revoked.' } },
      'Hello.',
    ];
    const script = async (_request, index) => (index === 1 && (await held.opened), replies[index]);
    const { page, say, sees, press, answers } = await open(scriptedConfig(script), {
      hash: '#token=console-token&new',
    });
    await page.getByRole('option', { name: 'a', exact: true }).waitFor({ state: 'attached' });
    await say('Hi');
    await sees(/^Stalled since.*Too busy/);
    held.open();
    await sees(/^The last turn failed.*key was revoked/);
    await press('Retry');
    await answers().toEqual(['Hello.']);
    await page.getByText(/^The last turn failed/).waitFor({ state: 'detached' });
  });

  describe.each(['inbox', 'session page'])('in the %s', (place) => {
    /** Payments of 5 and 7 euros wait. One of 9,000 comes from a sub-agent when the test lets it. */
    async function openPayments() {
      const paid = [];
      const late = gate();
      const pay = simpleTool('pay', ({ euros }) => paid.push(euros), { needsApproval: true });
      const payLate = async ({ messages }) =>
        messages.length > 1 ? 'Paid' : (await late.opened, call('pay', { euros: 9000 }));
      const agent = scriptedConfig(payLate, { tools: [pay] });
      const toolCalls = [
        { name: 'helper', input: { task: 'Pay' } },
        ...[5, 7].map((euros) => ({ name: 'pay', input: { euros } })),
      ];
      const tools = [pay, createAgentTool({ name: 'helper', description: 'Helps', agent })];
      const { page, url, client } = await open(scriptedConfig([{ toolCalls }, 'Over'], { tools }), {
        viewport: { width: 1280, height: 1500 },
      });
      const session = client.session(randomUUID(), { agent: 'a' });
      session.send('Pay').final.catch(() => {});
      const pending = await pendingOf(session, 2);
      onTestFinished(() => session.delete());
      await page.goto(`${url}#${place === 'inbox' ? 'approvals' : `session=${session.sessionId}`}`);
      const cards = page.getByRole('form', { name: 'Approval: pay' });
      const hasCards = (count) => expect.poll(() => cards.count()).toBe(count);
      await hasCards(2);

      // The reader has read the first card, and has both the pointer and the focus on its button.
      const read = JSON.parse(await cards.first().getByLabel('Input').inputValue()).euros;
      const button = cards.first().getByRole('button', { name: 'Approve' });
      await button.hover();
      await button.focus();
      const { x, y, width, height } = await button.boundingBox();
      const point = [x + width / 2, y + height / 2];
      const click = () => page.mouse.click(...point);
      /** The amounts on the cards that are under the pointer and that hold the focus. */
      const targets = () =>
        page.evaluate(
          (at) =>
            [document.elementFromPoint(...at), document.activeElement].map(
              (element) => JSON.parse(element.closest('form')?.querySelector('textarea').value ?? '{}').euros,
            ),
          point,
        );
      const answerElsewhere = () =>
        session.approve(pending.find(({ input }) => input.euros === read).id, { approved: false });
      return { page, paid, late, session, cards, hasCards, read, click, targets, answerElsewhere };
    }

    test(
      'a double click approves only the call that was read',
      { tags: place === 'inbox' ? [] : ['slow'] },
      async () => {
        const { page, paid, session, cards, hasCards, read, click, targets } = await openPayments();
        await click();
        await Promise.all([hasCards(1), page.waitForTimeout(200)]);
        expect(await targets()).toEqual([undefined, undefined]);
        await click();
        await expect.poll(() => paid).toEqual([read]);
        await pendingOf(session, 1);
        await cards.getByRole('button', { name: 'Approve' }).click();
        await expect.poll(() => paid).toEqual([read, 12 - read]);
      },
    );

    test('a new arrival, or an answer in another tab, puts no other call in reach', { tags: ['slow'] }, async () => {
      const { page, paid, late, session, hasCards, read, click, targets, answerElsewhere } = await openPayments();
      late.open();
      await hasCards(3);
      expect(await targets()).toEqual([read, read]);
      await answerElsewhere();
      await hasCards(2);
      expect(await targets()).toEqual([undefined, undefined]);
      await page.keyboard.press('Enter');
      await click();
      await page.getByRole('button', { name: 'Hide answered' }).click();
      await page.getByText('no longer waiting').waitFor({ state: 'detached' });
      // Hiding has just moved the next card to that place.
      await click();
      expect([paid, (await pendingOf(session, 2)).length]).toEqual([[], 2]);
    });
  });

  test('says that no worker is running, and answers when one starts', async () => {
    const { page, say, sees, answers, work } = await open(scriptedConfig(['Here now']), { withWorker: false });
    await sees('No worker is running');
    await say('Anyone?');
    await sees(/^Stalled since.*No worker is running on task queue/);
    await work();
    await answers().toEqual(['Here now']);
    await page.getByText('No worker is running').first().waitFor({ state: 'detached' });
  });

  test('a token link pasted over the sign-in page signs in and leaves the address bar', async () => {
    const { page, url, sees } = await open(scriptedConfig([]), { hash: '', withWorker: false });
    await page.getByLabel('Token').waitFor();
    await page.goto(`${url}#token=console-token`);
    await sees('No worker is running');
    expect(page.url()).not.toContain('console-token');
  });

  test('typing during a slow send repeats nothing, a failed send comes back, and a deleted session goes', async () => {
    const { page, client, say, answers } = await open(scriptedConfig(['Hi']));
    await page.getByRole('option', { name: 'a', exact: true }).waitFor({ state: 'attached' });
    await say('One');
    await answers().toEqual(['Hi']);
    expect(await page.evaluate(() => document.activeElement.tagName)).toBe('MAIN');
    const held = gate();
    await page.route('**/messages', (route) => held.opened.then(() => route.abort()));
    const draft = () => expect.poll(() => page.getByLabel('Message').inputValue());
    await say('Two');
    await page.keyboard.type('Three');
    await draft().toBe('Three');
    held.open();
    await draft().toBe('Two\nThree');
    await client.session(await page.locator('.session h2').innerText()).delete();
    await page.getByLabel('Transcript').waitFor({ state: 'detached' });
  });

  test('scripts, javascript: links and remote images stay inert', async () => {
    const hostile =
      '<script>window.hacked=1</script> <img src="http://127.0.0.1:9/a.png" onerror="window.hacked=1"> [go](javascript:window.hacked=1) [up](JaVaScRiPt:1) ![x](http://127.0.0.1:9/b.png) [fine](https://example.com)';
    const agent = scriptedConfig([{ text: hostile, thinking: hostile, ...call('t', { hostile }) }, 'Over'], {
      tools: [simpleTool('t', () => hostile)],
    });
    const { page, say, sees, url, requested } = await open(agent);
    await page.getByRole('option', { name: 'a', exact: true }).waitFor({ state: 'attached' });
    await say(hostile);
    await sees('Over');
    for (const summary of await page.locator('summary').all()) await summary.click();
    expect(await page.locator('main').locator('script, img, iframe').count()).toBe(0);
    expect(
      new Set(await page.locator('.transcript a').evaluateAll((links) => links.map(({ protocol }) => protocol))),
    ).toEqual(new Set(['http:', 'https:']));
    expect([await page.evaluate(() => window.hacked), requested.filter((address) => !address.startsWith(url))]).toEqual(
      [undefined, []],
    );
  });

  test('a long session shows its end, keeps few rows in the page, and scrolls back to its start', async () => {
    const { page, url, client, sees } = await open(scriptedConfig([]), { withWorker: false });
    await fillSession(await client.backend.store(), 'long', 1000);
    await page.goto(`${url}#session=long`);
    await sees('Step 999.');
    await page.getByText('Loading earlier').waitFor({ state: 'detached' });
    expect(await page.locator('.action').count()).toBeLessThan(200);
    await page.getByLabel('Transcript').press('Home');
    await sees('Step 0.');
  });

  test("the console's cookie opens the codec for the Temporal UI, and nothing else", async () => {
    const { page, url, sees } = await open(scriptedConfig([]), { withWorker: false });
    await sees('No worker');
    const [{ name, value }] = await page.context().cookies();
    const ask = (path, init = {}) =>
      fetch(url + path, { ...init, headers: { cookie: `${name}=${value}`, ...init.headers } }).then(
        ({ status }) => status,
      );
    const decode = { method: 'POST', body: '{"payloads":[]}' };
    expect([
      await ask('codec/decode', decode),
      await ask('v1/sessions'),
      await ask('codec/decode', { ...decode, headers: { origin: 'http://elsewhere' } }),
    ]).toEqual([200, 401, 401]);
  });
});
