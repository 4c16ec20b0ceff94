// Mounts, namespaces and resources, which sandboxes' and containers' messages share.
import type { Mount, NamespaceMode, Resources, SandboxConfig } from '../../config.js';
import { RuntimeError } from '../../contract.js';
import { omitZeroFields, type Received, type Sent } from '../wire.js';

const PROPAGATIONS = {
  hostToContainer: 'PROPAGATION_HOST_TO_CONTAINER',
  bidirectional: 'PROPAGATION_BIDIRECTIONAL',
} as const;

/** CRI has no field for `subPath`: the sender binds it on the host first. */
export function toMount(mount: Mount): Sent<'Mount'> {
  const { hostPath, containerPath, readOnly, recursiveReadOnly, propagation } = mount;
  return {
    hostPath,
    containerPath,
    readonly: readOnly,
    recursiveReadOnly,
    propagation: propagation && PROPAGATIONS[propagation],
  };
}

export function fromMount(mount: Received<'Mount'>): Mount {
  const { hostPath, containerPath, readonly, recursiveReadOnly } = mount;
  const propagation = (['hostToContainer', 'bidirectional'] as const).find(
    (name) => PROPAGATIONS[name] === mount.propagation,
  );
  return { hostPath, containerPath, readOnly: readonly, ...omitZeroFields({ recursiveReadOnly, propagation }) };
}

export function refuseUnsupportedMount(mount: Received<'Mount'>): void {
  const refuse = (reason: string): never => {
    throw new RuntimeError('Invalid', `the mount at ${mount.containerPath} ${reason}`);
  };
  if (mount.image?.image) refuse('is an image volume, which is not supported');
  if (mount.uidMappings.length > 0) refuse('maps user IDs, which is not supported');
  if (mount.recursiveReadOnly && (!mount.readonly || mount.propagation !== 'PROPAGATION_PRIVATE')) {
    refuse('can be recursively read-only only if it is read-only and private');
  }
}

type Namespaces = SandboxConfig['namespaces'];
type Options = Received<'NamespaceOption'> | null | undefined;

const MODES = { pod: 'POD', container: 'CONTAINER', node: 'NODE' } as const;

/** A container's message repeats its sandbox's choices, but for its own `pid`. */
export function toNamespaces(namespaces: Namespaces, pid: NamespaceMode = namespaces.pid): Sent<'NamespaceOption'> {
  const shared = { network: MODES[namespaces.network], ipc: MODES[namespaces.ipc] };
  return typeof pid === 'string' ? { ...shared, pid: MODES[pid] } : { ...shared, pid: 'TARGET', targetId: pid.target };
}

export function fromNamespaces(options: Options): Namespaces {
  const pid = fromPidNamespace(options);
  return {
    network: options?.network === 'NODE' ? 'node' : 'pod',
    ipc: options?.ipc === 'NODE' ? 'node' : 'pod',
    pid: typeof pid === 'string' ? pid : 'container',
  };
}

export function fromPidNamespace(options: Options): NamespaceMode {
  switch (options?.pid) {
    case 'CONTAINER':
      return 'container';
    case 'NODE':
      return 'node';
    case 'TARGET':
      return { target: options.targetId };
    default:
      return 'pod';
  }
}

export function refuseUserNamespace(options: Options): void {
  if (options?.usernsOptions && options.usernsOptions.mode !== 'NODE') {
    throw new RuntimeError('Invalid', 'a user namespace per pod is not supported; leave hostUsers unset');
  }
}

/** CRI has no field for `pidsLimit`. */
export function toResources(resources: Resources): Sent<'LinuxContainerResources'> {
  return {
    cpuShares: resources.cpuShares,
    cpuQuota: resources.cpuQuotaUs,
    cpuPeriod: resources.cpuPeriodUs,
    cpusetCpus: resources.cpusetCpus,
    cpusetMems: resources.cpusetMems,
    memoryLimitInBytes: resources.memoryLimitBytes,
    memorySwapLimitInBytes: resources.memorySwapLimitBytes,
    oomScoreAdj: resources.oomScoreAdj,
  };
}

export function fromResources(resources: Received<'LinuxContainerResources'> | null | undefined): Resources {
  return omitZeroFields({
    cpuShares: resources?.cpuShares,
    cpuQuotaUs: resources?.cpuQuota,
    cpuPeriodUs: resources?.cpuPeriod,
    cpusetCpus: resources?.cpusetCpus,
    cpusetMems: resources?.cpusetMems,
    memoryLimitBytes: resources?.memoryLimitInBytes,
    memorySwapLimitBytes: resources?.memorySwapLimitInBytes,
    oomScoreAdj: resources?.oomScoreAdj,
  });
}
