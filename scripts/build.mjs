import { execSync } from 'node:child_process';
import { chmodSync, existsSync, rmSync, writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { bundleWorkflowCode, DefaultLogger } from '@temporalio/worker';

rmSync('dist', { recursive: true, force: true });
execSync('tsc', { stdio: 'inherit' });
if (existsSync('dist/cli/main.js')) chmodSync('dist/cli/main.js', 0o755);

// Bundling takes seconds, so it is done here and not when a worker starts.
if (existsSync('dist/workflows/session.js')) {
  const { code } = await bundleWorkflowCode({
    workflowsPath: resolve('dist/workflows/session.js'),
    payloadConverterPath: resolve('dist/workflows/converter.js'),
    logger: new DefaultLogger('ERROR'),
  });
  writeFileSync('dist/workflow-bundle.js', code);
}
