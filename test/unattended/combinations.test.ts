import { randomUUID } from 'node:crypto';
import { describe, expect, test } from 'vitest';
import { conversationProblem } from '../../src/core/messages.js';
import { pendingOf, scripted, startProgram, temporal, until } from '../support/harness.js';
import { waitingAgent } from './agent.js';

describe.each(['approval', 'sleep', 'child'])('while a turn waits (%s)', { tags: ['slow'] }, (wait) => {
  const plainCalls = wait === 'child' ? 2 : 1;
  const isWaiting = (agent, effects) =>
    until(
      async () => effects().length === plainCalls && ['waiting', 'sleeping'].includes((await agent.status()).state),
    );
  const letGo = async (agent, approval?) =>
    wait === 'sleep'
      ? agent.steer('wake')
      : expect(await agent.approve((approval ?? (await pendingOf(agent))[0]).id, { approved: true })).toBe(true);

  async function expectSound(agent, effects, approved) {
    expect((await agent.send('next').final).ok).toBe(true);
    expect([conversationProblem(agent.messages), (await agent.status()).pendingApprovals]).toEqual([undefined, []]);
    expect([effects.length, new Set(effects).size]).toEqual(
      Array(2).fill(plainCalls + (approved && wait !== 'sleep' ? 1 : 0)),
    );
  }

  async function rollOver(id) {
    const workflow = temporal.workflow.getHandle(id);
    const { runId } = await workflow.describe();
    while ((await workflow.describe()).runId === runId) {
      await workflow.signal('noise', 'x'.repeat(1_500_000));
      await workflow.query('status');
    }
  }

  test.each([
    ['stop', false, (agent) => agent.stop()],
    ['cancel', false, (_, handle) => handle.cancel()],
    ['clear', true, (agent) => (agent.send('dropped'), agent.clear())],
    ['steer', true, (agent) => agent.steer('also this')],
    ['compact', true, (agent) => void agent.compact()],
    [
      'continue-as-new',
      true,
      async (agent) => {
        for (const id of new Set([
          agent.sessionId,
          ...(await agent.status()).pendingApprovals.map(({ sessionId }) => sessionId),
        ]))
          await rollOver(id);
      },
    ],
  ])('%s leaves a valid conversation, and no call runs twice', async (name, goesOn, act) => {
    const effects = [];
    const { agent } = scripted(
      [],
      waitingAgent((key) => effects.push(key)),
    );
    const handle = agent.send(wait);
    await isWaiting(agent, () => effects);
    await act(agent, handle);
    if (goesOn) await letGo(agent);
    expect(
      await handle.final.then(
        ({ stopReason }) => stopReason,
        ({ code }) => code,
      ),
    ).toBe({ stop: 'stopped', cancel: 'CANCELLED' }[name] ?? 'end_turn');
    await expectSound(agent, effects, goesOn);
  });

  test('so do SIGKILL and a redeploy, and the approval keeps its id', { tags: ['slow'] }, async () => {
    const sessionId = randomUUID();
    const program =
      startProgram(`import { Agent } from 'longhaul'; import { waitingAgent } from './test/unattended/agent.js';
      await new Agent({ ...waitingAgent(console.log), sessionId: '${sessionId}' }).send('${wait}').final;`);
    const effects = [];
    const { agent } = scripted([], { ...waitingAgent((key) => effects.push(key), 'v2'), sessionId });
    const printed = () => program.output.stdout.split('\n').filter(Boolean);
    await isWaiting(agent, printed);
    const [approval] = (await agent.status()).pendingApprovals;
    await program.kill();
    const [handle] = await agent.resume();
    await letGo(agent, approval);
    expect((await handle.final).response).toBe('v2');
    effects.push(...printed());
    await expectSound(agent, effects, true);
  });
});
