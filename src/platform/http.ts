/** The `fetch` for requests to model APIs and their login servers. */
export const outboundFetch: typeof fetch = (url, init) => fetch(url, init);
