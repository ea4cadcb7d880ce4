const say = (text, ...toolCalls) => ({ text, toolCalls, delayMs: 60 });

/** Stands in for a model. Like one, it keeps no state: each reply follows from the conversation alone. */
export function script({ messages }) {
  const results = messages.flatMap(({ role, content }) => (role === 'tool' ? content : []));
  const from = (name) => results.filter((result) => result.name === name).map(({ content }) => content);

  const [listing] = from('list_invoices');
  if (!listing) return say('I will look for open invoices.', { name: 'list_invoices' });

  const invoices = from('read_invoice').map((text) => JSON.parse(text));
  if (!invoices.length) {
    return say(
      'Reading all of them.',
      ...JSON.parse(listing).map((file) => ({ name: 'read_invoice', input: { file } })),
    );
  }

  const paid = from('pay').length;
  const next = invoices[paid];
  if (next) {
    const text = `${paid} of ${invoices.length} are paid. Next is ${next.supplier}, who is owed ${next.amount}, so I will pay that now.`;
    return say(text, { name: 'pay', input: next });
  }
  return say(`All ${paid} invoices are paid, ${invoices.reduce((sum, { amount }) => sum + amount, 0)} in total.`);
}
