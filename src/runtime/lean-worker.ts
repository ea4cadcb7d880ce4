import { Script } from 'node:vm';
import { Worker } from '@temporalio/worker';
import type { CompiledWorkerOptions } from '@temporalio/worker/lib/worker-options';
import type { WorkflowCreator } from '@temporalio/worker/lib/workflow/interface';
import { ReusableVMWorkflowCreator } from '@temporalio/worker/lib/workflow/reusable-vm';
import type { WorkflowBundleWithSourceMapAndFilename } from '@temporalio/worker/lib/workflow/workflow-worker-thread/input';

const NO_TIMEOUT = undefined as unknown as number;

/**
 * Runs workflows in the SDK's own sandbox, less three aids for debugging users' workflow code, which take a fifth of a
 * step's time: a further thread, a stack trace for every promise, and a watchdog thread for every call into the sandbox.
 * The SDK has no option for this, so a test fails when the parts of it that are used here change.
 */
export class LeanWorker extends Worker {
  protected static override async createWorkflowCreator(
    bundle: WorkflowBundleWithSourceMapAndFilename,
    { activities }: CompiledWorkerOptions,
  ): Promise<WorkflowCreator> {
    const script = new Script(bundle.code, { filename: bundle.filename });
    return new ReusableVMWorkflowCreator(script, bundle, NO_TIMEOUT, new Set(activities.keys()));
  }
}
