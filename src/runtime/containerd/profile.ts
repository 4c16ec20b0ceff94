import { isAtLeast } from '../../host/version.js';
import { RuntimeError, type RuntimeInfo } from '../contract.js';
import type { CriClient } from '../cri/client.js';
import { parseInfo, SKIFF_INFO } from '../cri/messages/info.js';
import type { Received } from '../cri/wire.js';

/** What the runtime says of its health, its abilities and its configuration. */
export interface Profile {
  name: string;
  info: RuntimeInfo;
  /** The pause image, without which no pod starts. */
  sandboxImage?: string;
  strictGroups: boolean;
  stopSignals: boolean;
  /** Whether it applies CDI devices. One that does not ignores them without a word. */
  cdi: boolean;
  /** containerd's store of unpacked images; undefined for another runtime. */
  snapshotter?: string;
  /** What a runtime handler can do; the default one unless named. */
  handler(name?: string): { recursiveReadOnly: boolean; systemdCgroups: boolean };
}

/** The part of containerd's configuration, as its verbose status shows it, that matters here. */
interface Settings {
  sandboxImage: string;
  enableCDI: boolean | null;
  containerd: {
    snapshotter?: string;
    defaultRuntimeName?: string;
    runtimes?: Record<string, { options?: { SystemdCgroup?: boolean } | null }>;
  };
}

export const LIMITATIONS = {
  podLimits: 'Limits on the whole pod are not enforced: the agent cannot make a cgroup that the runtime uses.',
  pids: 'A limit on the number of processes cannot be set through CRI.',
  stopSignal: "A container's own stop signal is not used; it gets its image's, or SIGTERM.",
  strictGroups: 'The supplemental groups policy Strict is refused; it needs containerd 2.',
  recursiveReadOnly: 'A recursively read-only mount with other mounts beneath it is refused; it needs containerd 2.',
};

export async function readProfile(client: CriClient, timeoutMs: number): Promise<Profile> {
  const [version, response] = await Promise.all([
    client.call('Version', { version: 'v1' }, { timeoutMs }),
    client.call('Status', { verbose: true }, { timeoutMs }),
  ]);
  if (!response.status) throw new RuntimeError('Failed', `the container runtime at ${client.path} sent no status`);
  const { sandboxImage, enableCDI, containerd } = parseInfo<Settings>(response.info.config);
  const skiff = parseInfo<RuntimeInfo>(response.info[SKIFF_INFO]);
  const strictGroups = response.features?.supplementalGroupsPolicy ?? false;
  const stopSignals = honoursStopSignal(version);
  const handler: Profile['handler'] = (name = '') => ({
    recursiveReadOnly:
      response.runtimeHandlers.find((each) => each.name === name)?.features?.recursiveReadOnlyMounts ?? false,
    systemdCgroups:
      containerd?.runtimes?.[name || (containerd.defaultRuntimeName ?? '')]?.options?.SystemdCgroup ?? false,
  });
  const limitations = [
    ...(stopSignals ? [] : [LIMITATIONS.stopSignal]),
    ...(strictGroups ? [] : [LIMITATIONS.strictGroups]),
    ...(handler().recursiveReadOnly ? [] : [LIMITATIONS.recursiveReadOnly]),
    ...(skiff.limitations ?? []),
  ];
  const info = {
    version: version.runtimeVersion,
    notReady: findConditionFault(response.status, 'RuntimeReady'),
    networkNotReady: findConditionFault(response.status, 'NetworkReady'),
    podNetworks: skiff.podNetworks ?? true,
    isolation: skiff.isolation,
    limitations,
  };
  const isContainerd = version.runtimeName === 'containerd';
  const cdi = !isContainerd || (enableCDI ?? !/^v?1\./.test(version.runtimeVersion));
  const snapshotter = isContainerd ? containerd?.snapshotter || 'overlayfs' : undefined;
  return { name: version.runtimeName, info, sandboxImage, strictGroups, stopSignals, cdi, snapshotter, handler };
}

/** CRI does not say, and a runtime from before the field ignores it. */
function honoursStopSignal({ runtimeName, runtimeVersion }: Received<'VersionResponse'>): boolean {
  if (runtimeName === 'containerd') return isAtLeast(runtimeVersion, 2, 3);
  return runtimeName !== 'cri-o' || isAtLeast(runtimeVersion, 1, 33);
}

function findConditionFault({ conditions }: Received<'RuntimeStatus'>, type: string): string | undefined {
  const condition = conditions.find((each) => each.type === type);
  if (condition?.status) return undefined;
  return condition?.message || condition?.reason || `the container runtime does not report ${type}`;
}
