import { readFile } from 'node:fs/promises';
import type { Hono } from 'hono';

const FILES = {
  '/': ['index.html', 'text/html'],
  '/console.js': ['console.js', 'text/javascript'],
  '/console.css': ['console.css', 'text/css'],
} as const;

/** A second line of defence: whatever a model writes, the page can run and load nothing else. */
const POLICY =
  "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/** The page itself holds no data, so it needs no token. */
export function serveConsole(app: Hono, basePath: string): void {
  for (const [path, [file, type]] of Object.entries(FILES)) {
    const headers = {
      'content-type': `${type}; charset=utf-8`,
      'content-security-policy': POLICY,
      'referrer-policy': 'no-referrer',
    };
    app.get(
      basePath + path,
      async () => new Response(await readFile(new URL(`../console/${file}`, import.meta.url)), { headers }),
    );
  }
}
