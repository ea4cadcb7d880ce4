export const user = (content) => ({ role: 'user', content });
export const answer = (text) => ({ role: 'assistant', id: 'a', content: [{ type: 'text', text }] });
export const calls = (...ids) => ({
  role: 'assistant',
  id: 'a',
  content: ids.map((id) => ({ type: 'tool-call', id, name: 'find', parameters: { id } })),
});
export const results = (ids, content: unknown = 'found') => ({
  role: 'tool',
  id: 't',
  content: ids.map((id) => ({ id, name: 'find', content })),
});
export const step = (id, content?) => [calls(id), results([id], content)];
export const image = (data) => ({
  type: 'file',
  file: { kind: 'image', name: 'scan.png', mimeType: 'image/png', source: { type: 'base64', data } },
});
