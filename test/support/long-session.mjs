/** Writes a finished turn of many steps straight into a store, as the workflow's journal would. */
export async function fillSession(store, id, steps) {
  const ref = { id, incarnation: id, agent: 'a' };
  const usage = { in: 0, out: 0 };
  let seq = 0;
  const apply = (entries) =>
    store.applyJournal(ref, {
      seq: (seq += entries.length),
      entries,
      state: 'closed',
      pendingApprovals: [],
      usage,
      workedMs: 0,
      runStartedAt: 0,
    });
  await store.openSession(ref, 0);
  await apply([{ type: 'turn', turnId: 't', at: 0, message: { role: 'user', id: 'u', content: 'A long job' } }]);
  for (let step = 0; step < steps; step++) {
    const [text, callId, content] = [
      `Step ${step}. Reading the **next** file.`,
      `c${step}`,
      `${step}`.padEnd(4096, ' data'),
    ];
    const messages = [
      {
        role: 'assistant',
        id: `a${step}`,
        content: [
          { type: 'text', text },
          { type: 'tool-call', id: callId, name: 'read', parameters: { step } },
        ],
      },
      { role: 'tool', id: `r${step}`, content: [{ id: callId, name: 'read', content }] },
    ];
    const events = [
      { type: 'part:start', part: { id: `t${step}`, type: 'text', text: '' } },
      ...text.split(/(?= )/).map((delta) => ({ type: 'text:delta', partId: `t${step}`, delta })),
      {
        type: 'part:start',
        part: { id: callId, type: 'action', kind: 'tool', status: 'pending', detail: { name: 'read' } },
      },
      { type: 'action:running', partId: callId, parameters: { step } },
      { type: 'action:complete', partId: callId, result: { type: 'success', content } },
      { type: 'step:end', usage: { in: 1000 + (step % 70) * 1400, out: 20, cost: 0.01 } },
    ];
    await apply([
      { type: 'step', step: step + 1, messages },
      { type: 'events', events },
    ]);
  }
  const timing = { start: new Date(0).toISOString() };
  await apply([
    { type: 'events', events: [{ type: 'turn:end', status: 'complete', usage, timing }] },
    { type: 'outcome', id: 't', outcome: { ok: true, response: '', usage } },
  ]);
}
