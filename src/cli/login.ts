import { LonghaulError } from '../core/errors.js';
import { logInToCodex } from '../providers/codex/login.js';
import { note } from './terminal.js';

export async function login(provider: string, options: { port?: string }): Promise<void> {
  if (provider.toLowerCase() !== 'codex') {
    throw new LonghaulError(
      'INVALID_OPTION',
      `Only "codex" has a login. For "${provider}", set its API key in the environment.`,
    );
  }
  note("This uses an endpoint that OpenAI does not document. Check that OpenAI's terms allow your use.", 'yellow');
  const port = options.port === undefined ? undefined : Number(options.port);
  const file = await logInToCodex({
    port,
    onURL: (url) => console.log(`Open this address in a browser on this machine:\n${url}`),
  });
  console.log(`Logged in. The tokens are in ${file}.`);
}
