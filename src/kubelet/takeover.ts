// What happens before anything else on a node in kubelet's place.
import { once } from 'node:events';
import { existsSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { dirname, join } from 'node:path';
import type { Logger } from 'pino';
import { errorMessage, hasCode, UsageError, UserError } from '../errors/errors.js';
import { ownCgroup } from '../host/cgroups.js';
import { listIfPresent, publishFile, readIfPresent } from '../host/files.js';
import type { Layout } from '../host/layout.js';
import { removeTree } from '../host/mounts.js';
import { shortSocketPath } from '../host/socket-path.js';

export interface TakeoverOptions {
  layout: Layout;
  /** The folder of static pods, if there is one. */
  manifests?: string;
  failSwapOn: boolean;
  failCgroupV1: boolean;
  oomScoreAdj: number;
  log: Logger;
}

/** Fails, with nothing changed, if kubelet still runs or the machine is not as the settings demand. */
export async function takeOver(options: TakeoverOptions): Promise<void> {
  const { layout, manifests, oomScoreAdj, log } = options;
  const kubeletDir = dirname(layout.kubelet.pods);
  checkMachine(options);
  if (await isListening(join(kubeletDir, 'pod-resources/kubelet.sock'))) {
    throw new UserError(`a kubelet is running on ${kubeletDir}; stop it first. Its pods go on running`);
  }
  await discardOutdatedState(layout, kubeletDir);

  for (const folder of [layout.kubelet.pods, layout.podLogs]) mkdirSync(folder, { recursive: true, mode: 0o750 });
  // kubelet waits for this folder to appear.
  if (manifests && !existsSync(manifests)) mkdirSync(manifests, { recursive: true, mode: 0o700 });
  try {
    writeFileSync('/proc/self/oom_score_adj', String(oomScoreAdj));
  } catch (error) {
    log.warn(`oomScoreAdj has no effect: ${errorMessage(error)}`);
  }
}

function checkMachine({ failSwapOn, failCgroupV1 }: TakeoverOptions): void {
  if (failSwapOn && readIfPresent('/proc/swaps')?.trim().includes('\n')) {
    throw new UsageError('this machine has swap on; run "swapoff -a", or set failSwapOn to false');
  }
  if (failCgroupV1 && ownCgroup()?.version === 1) {
    throw new UsageError('this machine uses cgroup v1; boot it with cgroup v2, or set failCgroupV1 to false');
  }
}

async function isListening(path: string): Promise<boolean> {
  if (!existsSync(path)) return false;
  const short = shortSocketPath(path);
  const socket = connect(short.path);
  try {
    await once(socket, 'connect');
    return true;
  } catch (error) {
    if (hasCode(error, 'ECONNREFUSED', 'ENOENT')) return false;
    throw error;
  } finally {
    socket.destroy();
    short.release();
  }
}

/**
 * If kubelet has had the node since Skiff last did, Skiff's checkpoints describe the past, and would start pods that
 * have ended meanwhile. kubelet makes `cpu_manager_state` whenever it starts without one, which gives it away.
 */
async function discardOutdatedState(layout: Layout, kubeletDir: string): Promise<void> {
  const ownMark = join(layout.state, 'kubelet-dir');
  if (!existsSync(ownMark)) {
    if (listIfPresent(layout.pods).length > 0) {
      throw new UsageError(`${layout.root} holds the pods of "agent run"; name another folder in SKIFF_ROOT_DIR`);
    }
    publishFile(ownMark, `${kubeletDir}\n`, { durable: true });
  }
  const kubeletMark = join(kubeletDir, 'cpu_manager_state');
  if (!existsSync(kubeletMark)) return;
  await removeTree(layout.pods);
  rmSync(join(layout.state, 'sources/manifests.json'), { force: true });
  rmSync(kubeletMark);
}
