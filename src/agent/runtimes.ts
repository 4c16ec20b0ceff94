import { join } from 'node:path';
import type { Config } from '../config/config.js';
import { createLayout } from '../host/layout.js';
import { getQosCgroups } from '../kubelet/qos-cgroups.js';
import type { Logs } from '../log/logs.js';
import type { Resources } from '../runtime/config.js';
import type { CgroupDriver } from '../runtime/containerd/cgroup-driver.js';
import type { LogRotation, Runtime } from '../runtime/contract.js';
import type { PodNetwork } from '../runtime/process/network.js';
import { trackGivenFiles } from './given-files.js';
import { getDelegatedPulls, openConfiguredStore } from './image-store.js';

/** With what only one runtime or the other has. */
export interface NodeRuntime extends Runtime {
  limitPods?(resources: Resources): void;
  findCgroupDriver?(): Promise<CgroupDriver>;
}

export interface OpenedRuntime {
  runtime: NodeRuntime;
  /** Lets go of the runtime and of what was opened for it. */
  close(): Promise<void>;
}

/** Opens the configured runtime. Only that one's code is loaded. */
export function openRuntime(config: Config, logs: Logs, logRotation: LogRotation): Promise<OpenedRuntime> {
  return (config.runtime.kind === 'containerd' ? openContainerd : openProcesses)(config, logs, logRotation);
}

async function openContainerd(config: Config, logs: Logs, logRotation: LogRotation): Promise<OpenedRuntime> {
  const { ContainerdRuntime } = await import('../runtime/containerd/runtime.js');
  const runtime = new ContainerdRuntime({
    endpoint: config.runtime.containerd,
    imageEndpoint: config.runtime.containerdImages,
    owner: config.node.name,
    podCgroupParents: config.kubelet && Object.values(getQosCgroups(config.kubelet.cgroups.root)),
    asKubelet: config.kubelet !== undefined,
    pulls: getDelegatedPulls(config),
    layout: createLayout(config.rootDir),
    logRotation,
    log: logs.for('runtime'),
  });
  return { runtime, close: () => runtime.close() };
}

async function openProcesses(config: Config, logs: Logs, logRotation: LogRotation): Promise<OpenedRuntime> {
  const [{ openProcessRuntime }, network] = await Promise.all([
    import('../runtime/process/open.js'),
    openPodNetwork(config, logs),
  ]);
  const { isolation, cgroupParent } = config.runtime;
  const images = await openConfiguredStore(config, logs.for('images'));
  try {
    const layout = createLayout(config.rootDir);
    const log = logs.for('runtime');
    const listGivenFiles = trackGivenFiles(config);
    const runtime = await openProcessRuntime({
      layout,
      images,
      isolation,
      cgroupParent,
      network,
      listGivenFiles,
      logRotation,
      log,
    });
    return { runtime, close: () => runtime.close().finally(() => images.close()) };
  } catch (error) {
    await images.close();
    throw error;
  }
}

async function openPodNetwork({ runtime, rootDir }: Config, logs: Logs): Promise<PodNetwork | undefined> {
  if (!runtime.cniConfDir) return undefined;
  const { CniNetwork } = await import('../runtime/process/cni/network.js');
  const stateDir = join(createLayout(rootDir).state, 'cni');
  return new CniNetwork({ confDir: runtime.cniConfDir, binDir: runtime.cniBinDir, stateDir, log: logs.for('cni') });
}
