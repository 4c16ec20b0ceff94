import { hasOwnSysctl, sysctlName } from '../../admission/sysctls.js';
import type { Layout } from '../../host/layout.js';
import type { Pod } from '../../kube/types.js';
import { allContainers, listHostPorts } from '../../pod-api/pod.js';
import { getQosClass } from '../../pod-api/resources.js';
import type { PodEvent, PodObjects } from '../../pod-api/source.js';
import type { SandboxConfig } from '../../runtime/config.js';
import { getLogDirectory } from '../logs/folders.js';
import { type DnsSettings, generateDnsConfig } from './dns.js';
import { kernelHostname } from './hosts.js';
import { sandboxLabels } from './labels.js';
import { sandboxResources } from './limits.js';

export interface SandboxSources {
  layout: Layout;
  dns: DnsSettings;
  maxPids?: number;
  cgroupParents?: Record<string, string>;
  defaultSysctls?: Record<string, string>;
  objects: Pick<PodObjects, 'runtimeHandler'>;
  record: (event: PodEvent) => void;
}

export async function generateSandboxConfig(
  pod: Pod,
  attempt: number,
  sources: SandboxSources,
): Promise<SandboxConfig> {
  const { spec } = pod;
  const { name, namespace, uid, annotations } = pod.metadata;
  const defaults = Object.entries(sources.defaultSysctls ?? {}).map(([key, value]) => ({ name: key, value }));
  const sysctls = [
    ...defaults.filter((each) => hasOwnSysctl(pod, each.name)),
    ...(spec.securityContext?.sysctls ?? []),
  ];
  return {
    pod: { name, namespace, uid },
    attempt,
    hostname: kernelHostname(pod, sources.dns.clusterDomain),
    logDirectory: getLogDirectory(sources.layout, pod),
    dns: generateDnsConfig(pod, sources.dns, sources.record),
    portMappings: listHostPorts(pod),
    labels: sandboxLabels(pod),
    annotations: { ...annotations },
    namespaces: {
      network: spec.hostNetwork ? 'node' : 'pod',
      ipc: spec.hostIPC ? 'node' : 'pod',
      pid: getPidNamespaceMode(pod),
    },
    sysctls: Object.fromEntries(sysctls.map((sysctl) => [sysctlName(sysctl.name), sysctl.value])),
    privileged: allContainers(spec).some((container) => container.securityContext?.privileged),
    resources: { ...sandboxResources(pod), ...(sources.maxPids && { pidsLimit: sources.maxPids }) },
    ...(sources.cgroupParents && { cgroupParent: sources.cgroupParents[getQosClass(pod)] }),
    runtimeHandler: spec.runtimeClassName ? await resolveRuntimeHandler(spec.runtimeClassName, sources) : undefined,
  };
}

export function getPidNamespaceMode({ spec }: Pod): SandboxConfig['namespaces']['pid'] {
  if (spec.hostPID) return 'node';
  return spec.shareProcessNamespace ? 'pod' : 'container';
}

async function resolveRuntimeHandler(className: string, { objects }: SandboxSources): Promise<string> {
  const handler = await objects.runtimeHandler(className);
  if (handler === undefined) throw new Error(`runtimeclass.node.k8s.io "${className}" not found`);
  return handler;
}
