export const refuse = (message = 'Nope (E4711).') => ({ error: { status: 400, message } });
export const noticesOf = (events, kind) => events.filter((event) => event.type === 'notice' && event.kind === kind);
export const link = (name) => ({
  type: 'file',
  file: { kind: 'image', name, mimeType: 'image/png', source: { type: 'url', url: `https://files.test/${name}` } },
});
export const has = (value, text) => JSON.stringify(value).includes(text);
export const isSummaryRequest = ({ system = '' }) => system.startsWith('Summarise');
