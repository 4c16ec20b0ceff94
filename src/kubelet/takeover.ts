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

export interface MachineRequirements {
  failSwapOn: boolean;
  failCgroupV1: boolean;
}

export interface TakeoverOptions {
  layout: Layout;
  /** The folder of static pods, if there is one. */
  manifests?: string;
  oomScoreAdj: number;
  log: Logger;
}

/** Fails if kubelet still runs, or if the machine is not as the settings demand. It changes nothing. */
export async function checkTakeover(layout: Layout, { failSwapOn, failCgroupV1 }: MachineRequirements): Promise<void> {
  if (failSwapOn && readIfPresent('/proc/swaps')?.trim().includes('\n')) {
    throw new UsageError('this machine has swap on; run "swapoff -a", or set failSwapOn to false');
  }
  if (failCgroupV1 && ownCgroup()?.version === 1) {
    throw new UsageError('this machine uses cgroup v1; boot it with cgroup v2, or set failCgroupV1 to false');
  }
  const kubeletDir = dirname(layout.kubelet.pods);
  if (await isListening(join(kubeletDir, 'pod-resources/kubelet.sock'))) {
    throw new UserError(`a kubelet is running on ${kubeletDir}; stop it first, which leaves its pods running`);
  }
}

/** Prepares the folders and this process. Call it with the lock on the root folder. */
export async function takeOver({ layout, manifests, oomScoreAdj, log }: TakeoverOptions): Promise<void> {
  for (const folder of [layout.kubelet.pods, layout.podLogs]) mkdirSync(folder, { recursive: true, mode: 0o750 });
  await discardOutdatedState(layout);
  // kubelet waits for this folder to appear.
  if (manifests && !existsSync(manifests)) mkdirSync(manifests, { recursive: true, mode: 0o700 });
  try {
    writeFileSync('/proc/self/oom_score_adj', String(oomScoreAdj));
  } catch (error) {
    log.warn(`oomScoreAdj has no effect: ${errorMessage(error)}`);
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
 * After kubelet has had the node, or `kubeadm reset` has emptied its folder, Skiff's checkpoints describe the past, and
 * would start pods that have ended. kubelet makes `cpu_manager_state` whenever it starts without one, so Skiff removes
 * that file, and leaves one of its own beside it.
 */
async function discardOutdatedState(layout: Layout): Promise<void> {
  const kubeletDir = dirname(layout.kubelet.pods);
  const modeMark = join(layout.state, 'kubelet-dir');
  if (!existsSync(modeMark) && listIfPresent(layout.pods).length > 0) {
    throw new UsageError(`${layout.root} holds the pods of "agent run"; name another folder in SKIFF_ROOT_DIR`);
  }
  const [kubeletMark, ownMark] = [join(kubeletDir, 'cpu_manager_state'), join(kubeletDir, 'skiff-root')];
  if (existsSync(modeMark) && !existsSync(kubeletMark) && readIfPresent(ownMark) === `${layout.root}\n`) return;
  publishFile(modeMark, `${kubeletDir}\n`, { durable: true });
  await removeTree(layout.pods);
  rmSync(join(layout.state, 'sources/manifests.json'), { force: true });
  publishFile(ownMark, `${layout.root}\n`, { durable: true });
  rmSync(kubeletMark, { force: true });
}
