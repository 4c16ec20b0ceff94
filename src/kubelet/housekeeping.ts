import { join } from 'node:path';
import type { Logger } from 'pino';
import { errorMessage } from '../errors/errors.js';
import { listIfPresent } from '../host/files.js';
import type { Layout } from '../host/layout.js';
import type { PodRunner, PodView } from '../pod-api/runner.js';
import { removeKubeletPodFolder } from '../pods/volumes/folders.js';
import type { Runtime } from '../runtime/contract.js';
import { sleep, untilAborted } from '../time/timers.js';
import { LogLinks } from './log-links.js';

export interface HousekeepingOptions {
  layout: Layout;
  runner: Pick<PodRunner, 'list' | 'onChange'>;
  runtime: Pick<Runtime, 'listSandboxes'>;
  /** Resolves once every source has listed its pods. */
  listed: Promise<void>;
  log: Logger;
}

/** The first sweep leaves time for the sandboxes of deleted pods to be removed. */
const FIRST_SWEEP_MS = 10_000;
const SWEEP_EVERY_MS = 5 * 60_000;

/** Keeps the links to containers' logs, and removes the folders of pods that are gone, until `signal` aborts. */
export async function runHousekeeping(options: HousekeepingOptions, signal: AbortSignal): Promise<void> {
  const { layout, runner, listed, log } = options;
  const links = new LogLinks(layout);
  const link = (view: PodView): void => {
    try {
      links.add(view);
    } catch (error) {
      log.warn(`cannot link the logs of pod ${view.pod.metadata.name}: ${errorMessage(error)}`);
    }
  };
  runner.list().forEach(link);
  const stopListening = runner.onChange(link);
  try {
    await Promise.race([listed, untilAborted(signal)]);
    for (await sleep(FIRST_SWEEP_MS, signal); !signal.aborted; await sleep(SWEEP_EVERY_MS, signal)) {
      links.sweep(runner.list());
      await sweepFolders(options);
    }
  } finally {
    stopListening();
  }
}

/** For pods that were deleted while nothing looked after them. A folder stays while a sandbox may use it. */
async function sweepFolders({ layout, runner, runtime, log }: HousekeepingOptions): Promise<void> {
  const isKnown = (uid: string): boolean => runner.list().some(({ pod }) => pod.metadata.uid === uid);
  for (const uid of listIfPresent(layout.kubelet.pods)) {
    try {
      if (isKnown(uid) || (await runtime.listSandboxes(uid)).length > 0 || isKnown(uid)) continue;
      await removeKubeletPodFolder(join(layout.kubelet.pods, uid));
    } catch (error) {
      log.warn(`cannot remove the folder of the deleted pod ${uid}: ${errorMessage(error)}`);
    }
  }
}
