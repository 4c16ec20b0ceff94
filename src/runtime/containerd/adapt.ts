// Fits a request to what the runtime can do. What it cannot is refused or, for a limit, recorded as unenforced.

import { realpathSync } from 'node:fs';
import { readMounts } from '../../host/mounts.js';
import type { ImageService } from '../../images/contract.js';
import type { ContainerConfig, Mount, SandboxConfig } from '../config.js';
import { RuntimeError } from '../contract.js';
import type { Sent } from '../cri/wire.js';
import { CONTAINER_NAME, IMAGE_NAME, ISOLATED_NETWORK, podLabels, UNENFORCED } from './marks.js';
import { LIMITATIONS, type Profile } from './profile.js';

export function adaptSandbox(config: SandboxConfig, owner: string, cgroupParent: string | undefined): SandboxConfig {
  const labels = { ...config.labels, ...podLabels(config.pod, owner) };
  return { ...config, labels, annotations: markIsolatedNetwork(config), cgroupParent };
}

/** The pod's author wrote the annotations, so one of this name is never kept. */
function markIsolatedNetwork({ annotations, isolatedNetwork }: SandboxConfig): Record<string, string> {
  const { [ISOLATED_NETWORK]: _forged, ...others } = annotations;
  return isolatedNetwork ? { ...others, [ISOLATED_NETWORK]: isolatedNetwork.ips.join() } : others;
}

export function adaptContainer(
  config: ContainerConfig,
  sandbox: SandboxConfig,
  owner: string,
  profile: Profile,
  hasPodCgroup: boolean,
): ContainerConfig {
  if (config.security.strictGroups && !profile.strictGroups)
    throw new RuntimeError('Invalid', LIMITATIONS.strictGroups);
  const { memoryLimitBytes, pidsLimit } = sandbox.resources ?? {};
  const needsPodCgroup = pidsLimit || (memoryLimitBytes && !config.resources.memoryLimitBytes);
  const unenforced = [
    config.resources.pidsLimit && LIMITATIONS.pids,
    config.stopSignal && !profile.stopSignals && LIMITATIONS.stopSignal,
    needsPodCgroup && !hasPodCgroup && LIMITATIONS.podLimits,
  ].filter(Boolean);
  return {
    ...config,
    // CRI has no init process to ask for, but the sandbox's pause process is one.
    pidNamespace: config.init && config.pidNamespace === 'container' ? 'pod' : config.pidNamespace,
    mounts: profile.handler(sandbox.runtimeHandler).recursiveReadOnly
      ? config.mounts
      : config.mounts.map(plainReadOnly),
    labels: { ...config.labels, ...podLabels(sandbox.pod, owner), [CONTAINER_NAME]: config.name },
    annotations: {
      ...config.annotations,
      [IMAGE_NAME]: config.imageName,
      ...(unenforced.length > 0 && { [UNENFORCED]: unenforced.join('\n') }),
    },
  };
}

/** Names the image's user outright, as kubelet does: only then does containerd 1.6 give that user's groups. */
export async function withImageUser(
  config: ContainerConfig,
  images: ImageService,
  { ignoreGroupName = false } = {},
): Promise<ContainerConfig> {
  if (config.security.user !== undefined) return config;
  const [user, group] = ((await images.inspect(config.image))?.config.User ?? '').split(':');
  const parseId = (text = ''): number | undefined => (/^\d+$/.test(text) ? Number(text) : undefined);
  const gid = config.security.group ?? parseId(group);
  // CRI cannot name a group, so containerd is left to read that from the image.
  if (group && gid === undefined && !ignoreGroupName) return config;
  return { ...config, security: { ...config.security, user: parseId(user) ?? (user || 0), group: gid } };
}

/**
 * Where SELinux enforces, a container can read only what bears its pod's label. As kubelet does, this has the runtime
 * relabel what the agent made for the pod, and never a path of the machine. `mounts` are those of `request` before any
 * sub-path was bound, since every bind lies under `state`.
 */
export function withRelabelling(
  request: Sent<'ContainerConfig'>,
  mounts: Mount[],
  state: string,
): Sent<'ContainerConfig'> {
  const isOwn = (index: number): boolean => mounts[index]?.hostPath.startsWith(`${state}/`) ?? false;
  return { ...request, mounts: request.mounts?.map((mount, index) => ({ ...mount, selinuxRelabel: isOwn(index) })) };
}

/** With nothing mounted beneath it, a plain read-only mount is as good as a recursive one. */
function plainReadOnly({ recursiveReadOnly, ...mount }: Mount): Mount {
  if (!recursiveReadOnly) return mount;
  const folder = realpathSync(mount.hostPath).replace(/\/?$/, '/');
  if (!readMounts().some(({ mountPoint }) => mountPoint.startsWith(folder) && mountPoint !== folder)) return mount;
  throw new RuntimeError('Invalid', `${mount.containerPath}: ${LIMITATIONS.recursiveReadOnly}`);
}
