// What the machine's owner lets pods do, whatever the control plane says.

import { isAbsolute, join } from 'node:path';
import { errorMessage } from '../errors/errors.js';
import { pathWithin, resolveLinks } from '../host/beneath.js';
import { isAppArmorEnabled } from '../host/machine.js';
import type { Container, Pod } from '../kube/types.js';
import { getAppArmorProfile } from '../pod-api/apparmor.js';
import { PodRefusal } from '../pod-api/plugin.js';
import { allContainers } from '../pod-api/pod.js';
import { capabilityName, DEFAULT_CAPABILITIES } from '../runtime/capabilities.js';
import type { Mount } from '../runtime/config.js';

export type HostNamespace = 'network' | 'pid' | 'ipc';

/** The types of volume that bring in what the node's other rules do not cover: a server, a driver or an image. */
export const VOLUME_PLUGINS = ['csi', 'nfs', 'image'] as const;
export type VolumePlugin = (typeof VOLUME_PLUGINS)[number];

export interface AdmissionPolicy {
  allowPrivileged: boolean;
  /** If false, every container gets a seccomp filter and a masked /proc, and none may ask to go without. */
  allowUnconfined: boolean;
  /** The folders whose contents pods may mount, directly or through a claim. `/` allows all. */
  allowedHostPaths: string[];
  /** Directly, or through a claim. */
  allowedVolumePlugins: VolumePlugin[];
  allowedHostNamespaces: HostNamespace[];
  /** What containers may add to the default set. `ALL` allows any. */
  allowedCapabilities: string[];
  /** Names, or their starts followed by `*`. */
  allowedUnsafeSysctls: string[];
}

export const defaultPolicy: AdmissionPolicy = {
  allowPrivileged: false,
  allowUnconfined: true,
  allowedHostPaths: ['/'],
  allowedVolumePlugins: [...VOLUME_PLUGINS],
  allowedHostNamespaces: ['network', 'pid', 'ipc'],
  allowedCapabilities: ['ALL'],
  allowedUnsafeSysctls: [],
};

/** Gives pods no way to the machine's files outside `allowedHostPaths`. */
export function strictPolicy(allowedHostPaths: string[]): AdmissionPolicy {
  return {
    ...defaultPolicy,
    allowUnconfined: false,
    allowedHostPaths,
    allowedVolumePlugins: [],
    allowedHostNamespaces: [],
    allowedCapabilities: [],
  };
}

export function checkPermissions(pod: Pod, policy: AdmissionPolicy): void {
  const { hostNetwork, hostPID, hostIPC, volumes = [] } = pod.spec;
  const forbids = (namespace: HostNamespace): boolean => !policy.allowedHostNamespaces.includes(namespace);
  if (hostNetwork && forbids('network')) refuse('the pod asks for hostNetwork', 'allowedHostNamespaces');
  if (hostPID && forbids('pid')) refuse('the pod asks for hostPID', 'allowedHostNamespaces');
  if (hostIPC && forbids('ipc')) refuse('the pod asks for hostIPC', 'allowedHostNamespaces');

  for (const container of allContainers(pod.spec)) {
    checkPrivileges(pod, container, policy);
    if (forbids('network') && callsOtherHost(container)) {
      refuse(`container "${container.name}" sets the host of a probe or hook`, 'allowedHostNamespaces');
    }
  }

  for (const volume of volumes) checkVolumePlugin(`volume "${volume.name}"`, volume, policy);
  for (const { name, hostPath } of volumes) if (hostPath) requireHostPath(`volume "${name}"`, hostPath.path, policy);
}

/** A plugin acts on what the control plane wrote, so its mounts are held to the same rules as a pod's own. */
export function checkPluginMounts(mounts: Mount[], policy: AdmissionPolicy): void {
  for (const { hostPath, subPath = '', containerPath, propagation } of mounts) {
    if (propagation === 'bidirectional' && !policy.allowPrivileged)
      refuse(`a plugin asks for Bidirectional mount propagation at ${containerPath}`, 'allowPrivileged');
    requireHostPath(`a plugin's mount at ${containerPath}`, join(hostPath, subPath), policy);
  }
}

function requireHostPath(subject: string, path: string, policy: AdmissionPolicy): void {
  try {
    locateHostPath(path, policy.allowedHostPaths);
  } catch (error) {
    throw new PodRefusal('Forbidden', `${subject}: ${errorMessage(error)}`);
  }
}

/** `source` is a pod's volume, or a PersistentVolume's spec. */
export function checkVolumePlugin(
  subject: string,
  source: Partial<Record<VolumePlugin, unknown>>,
  { allowedVolumePlugins }: Pick<AdmissionPolicy, 'allowedVolumePlugins'>,
): void {
  const type = VOLUME_PLUGINS.find((each) => source[each] && !allowedVolumePlugins.includes(each));
  if (type) refuse(`${subject} has type ${type}`, 'allowedVolumePlugins');
}

function checkPrivileges(pod: Pod, container: Container, policy: AdmissionPolicy): void {
  const { privileged, procMount, capabilities, seccompProfile } = container.securityContext ?? {};
  const asks = `container "${container.name}" asks for`;
  if (!policy.allowPrivileged) {
    if (privileged) refuse(`${asks} privileged mode`, 'allowPrivileged');
    if (container.volumeMounts?.some((mount) => mount.mountPropagation === 'Bidirectional')) {
      refuse(`${asks} Bidirectional mount propagation`, 'allowPrivileged');
    }
  }
  if (!policy.allowUnconfined) {
    if (procMount === 'Unmasked') refuse(`${asks} an Unmasked procMount`, 'allowUnconfined');
    if ((seccompProfile ?? pod.spec.securityContext?.seccompProfile)?.type === 'Unconfined') {
      refuse(`${asks} an Unconfined seccompProfile`, 'allowUnconfined');
    }
    // Distributions load named profiles that confine nothing.
    if ((getAppArmorProfile(pod, container) ?? 'runtimeDefault') !== 'runtimeDefault' && isAppArmorEnabled()) {
      refuse(`${asks} an AppArmor profile other than RuntimeDefault`, 'allowUnconfined');
    }
  }
  for (const capability of capabilities?.add?.map(capabilityName) ?? []) {
    // Adding a default capability back gains nothing.
    const allowed = [...DEFAULT_CAPABILITIES, ...policy.allowedCapabilities.map(capabilityName)];
    if (!allowed.includes('ALL') && !allowed.includes(capability)) {
      refuse(`${asks} capability ${capability}`, 'allowedCapabilities');
    }
  }
}

/** Whether a probe or hook names a host. The agent makes that connection, from the node's network. */
export function callsOtherHost({ startupProbe, livenessProbe, readinessProbe, lifecycle }: Container): boolean {
  return [startupProbe, livenessProbe, readinessProbe, lifecycle?.postStart, lifecycle?.preStop].some(
    (handler) => handler?.httpGet?.host || handler?.tcpSocket?.host,
  );
}

function refuse(request: string, setting: keyof AdmissionPolicy): never {
  throw new PodRefusal('Forbidden', `${request}, which this node's policy forbids; its operator can change ${setting}`);
}

/**
 * Where a host path really is; fails if that is outside the allowed folders. Pods may put links inside those at any
 * time, so the answer starts from the allowed folder, and the runtime walks the rest at the instant of mounting.
 */
export function locateHostPath(path: string, allowed: string[]): Pick<Mount, 'hostPath' | 'subPath'> {
  if (!isAbsolute(path)) throw new Error(`host path ${path} is not absolute; write it from /`);
  if (allowed.includes('/')) return { hostPath: path };

  const real = resolveLinks(path);
  // The outermost folder comes first: a pod that may write in it could replace an inner one with a link.
  for (const hostPath of allowed.map(resolveLinks).sort((a, b) => a.length - b.length)) {
    const subPath = pathWithin(hostPath, real);
    if (subPath !== undefined) return subPath ? { hostPath, subPath } : { hostPath };
  }
  const named = real === path ? path : `${path}, which leads to ${real},`;
  throw new Error(
    `host path ${named} is outside what this node's policy allows (${allowed.join(', ') || 'nothing'}); ` +
      'its operator can change allowedHostPaths',
  );
}
