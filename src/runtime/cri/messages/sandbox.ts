import type { SandboxConfig } from '../../config.js';
import { RuntimeError, type Sandbox } from '../../contract.js';
import { fromNanoseconds, omitZeroFields, type Received, type Sent, toNanoseconds } from '../wire.js';
import { fromNamespaces, refuseUserNamespace, toNamespaces, toResources } from './linux.js';

/** The runtime handler travels beside this message, not in it. */
export function toSandboxConfig(config: SandboxConfig): Sent<'PodSandboxConfig'> {
  return {
    metadata: toSandboxMetadata(config),
    hostname: config.hostname,
    logDirectory: config.logDirectory,
    dnsConfig: config.dns,
    portMappings: config.portMappings.map(({ hostIP, ...ports }) => ({ ...ports, hostIp: hostIP })),
    labels: config.labels,
    annotations: config.annotations,
    linux: {
      cgroupParent: config.cgroupParent,
      sysctls: config.sysctls,
      resources: config.resources && toResources(config.resources),
      securityContext: {
        namespaceOptions: toNamespaces(config.namespaces),
        privileged: config.privileged,
        // This is for the pause process alone, which has no input. Compiling its filter is a tenth of a start, and
        // worth that only where the pod's containers can reach the process.
        seccomp: { profileType: config.namespaces.pid === 'container' ? 'Unconfined' : 'RuntimeDefault' },
      },
    },
  };
}

/** Leaves out the pod's resources. In CRI they only inform: the caller limits the cgroup that it names. */
export function fromSandboxConfig(config: Received<'PodSandboxConfig'> | null): SandboxConfig {
  if (!config?.metadata?.name) throw new RuntimeError('Invalid', "a sandbox's config must have metadata with a name");
  const security = config.linux?.securityContext;
  refuseUserNamespace(security?.namespaceOptions);
  return {
    ...fromSandboxMetadata(config.metadata),
    hostname: config.hostname,
    logDirectory: config.logDirectory,
    portMappings: config.portMappings.map(({ hostIp, ...ports }) => ({
      ...ports,
      ...omitZeroFields({ hostIP: hostIp }),
    })),
    labels: config.labels,
    annotations: config.annotations,
    namespaces: fromNamespaces(security?.namespaceOptions),
    sysctls: config.linux?.sysctls ?? {},
    privileged: security?.privileged ?? false,
    ...omitZeroFields({ dns: config.dnsConfig, cgroupParent: config.linux?.cgroupParent }),
  };
}

export function toSandboxMetadata({ pod, attempt }: Pick<Sandbox, 'pod' | 'attempt'>): Sent<'PodSandboxMetadata'> {
  return { ...pod, attempt };
}

function fromSandboxMetadata(metadata: Received<'PodSandboxMetadata'> | null): Pick<Sandbox, 'pod' | 'attempt'> {
  const { name = '', namespace = '', uid = '', attempt = 0 } = metadata ?? {};
  return { pod: { name, namespace, uid }, attempt };
}

export function toListedSandbox(sandbox: Sandbox): Sent<'PodSandbox'> {
  return {
    id: sandbox.id,
    metadata: toSandboxMetadata(sandbox),
    state: toSandboxState(sandbox),
    createdAt: toNanoseconds(sandbox.createdAt),
    labels: sandbox.labels,
    annotations: sandbox.annotations,
    runtimeHandler: sandbox.runtimeHandler,
  };
}

export function toSandboxState({ ready }: Sandbox): Received<'PodSandbox'>['state'] {
  return ready ? 'SANDBOX_READY' : 'SANDBOX_NOTREADY';
}

export function toSandboxStatus(sandbox: Sandbox): Sent<'PodSandboxStatus'> {
  const [primary, ...others] = sandbox.ips;
  return {
    ...toListedSandbox(sandbox),
    network: { ip: primary, additionalIps: others.map((ip) => ({ ip })) },
    linux: { namespaces: { options: toNamespaces(sandbox.namespaces) } },
  };
}

export function fromSandboxStatus(status: Received<'PodSandboxStatus'>): Sandbox {
  const { network } = status;
  const namespaces = fromNamespaces(status.linux?.namespaces?.options);
  const addresses = network?.ip && namespaces.network === 'pod' ? [network, ...network.additionalIps] : [];
  return {
    id: status.id,
    ...fromSandboxMetadata(status.metadata),
    ready: status.state === 'SANDBOX_READY',
    createdAt: fromNanoseconds(status.createdAt),
    ips: addresses.map(({ ip }) => ip),
    labels: status.labels,
    annotations: status.annotations,
    namespaces,
    ...omitZeroFields({ runtimeHandler: status.runtimeHandler }),
  };
}
