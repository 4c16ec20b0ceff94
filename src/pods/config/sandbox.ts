import { sysctlName } from '../../admission/sysctls.js';
import type { Layout } from '../../host/layout.js';
import type { Pod } from '../../kube/types.js';
import { allContainers, hostPortsOf } from '../../pod-api/pod.js';
import type { PodEvent, PodObjects } from '../../pod-api/source.js';
import type { SandboxConfig } from '../../runtime/config.js';
import { logDirectoryOf } from '../logs/folders.js';
import { type DnsSettings, dnsConfigOf } from './dns.js';
import { kernelHostname } from './hosts.js';
import { sandboxLabels } from './labels.js';
import { sandboxResources } from './limits.js';

export interface SandboxSources {
  layout: Layout;
  dns: DnsSettings;
  objects: Pick<PodObjects, 'runtimeHandler'>;
  record: (event: PodEvent) => void;
}

export async function sandboxConfigOf(pod: Pod, attempt: number, sources: SandboxSources): Promise<SandboxConfig> {
  const { spec } = pod;
  const { name, namespace, uid, annotations } = pod.metadata;
  const sysctls = spec.securityContext?.sysctls ?? [];
  return {
    pod: { name, namespace, uid },
    attempt,
    hostname: kernelHostname(pod, sources.dns.clusterDomain),
    logDirectory: logDirectoryOf(sources.layout, pod),
    dns: dnsConfigOf(pod, sources.dns, sources.record),
    portMappings: hostPortsOf(pod),
    labels: sandboxLabels(pod),
    annotations: { ...annotations },
    namespaces: {
      network: spec.hostNetwork ? 'node' : 'pod',
      ipc: spec.hostIPC ? 'node' : 'pod',
      pid: pidNamespaceOf(pod),
    },
    sysctls: Object.fromEntries(sysctls.map((sysctl) => [sysctlName(sysctl.name), sysctl.value])),
    privileged: allContainers(spec).some((container) => container.securityContext?.privileged),
    resources: sandboxResources(pod),
    runtimeHandler: spec.runtimeClassName ? await handlerOf(spec.runtimeClassName, sources) : undefined,
  };
}

export function pidNamespaceOf({ spec }: Pod): SandboxConfig['namespaces']['pid'] {
  if (spec.hostPID) return 'node';
  return spec.shareProcessNamespace ? 'pod' : 'container';
}

async function handlerOf(className: string, { objects }: SandboxSources): Promise<string> {
  const handler = await objects.runtimeHandler(className);
  if (handler === undefined) throw new Error(`runtimeclass.node.k8s.io "${className}" not found`);
  return handler;
}
