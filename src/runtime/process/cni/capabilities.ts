// What plugins are told about a pod.
import { isQuantity, parseQuantity } from '../../../kube/quantity.js';
import type { SandboxConfig } from '../../config.js';
import { RuntimeError } from '../../contract.js';
import type { NetworkConfig } from './config.js';

/** The largest burst that the bandwidth plugin takes. Kubernetes has no way to ask for a smaller one. */
const UNLIMITED_BURST = 2 ** 32 - 1;

/** The values of CNI's well-known capabilities. A plugin gets those that its configuration turns on. */
export function buildCapabilityArgs(sandbox: SandboxConfig, network: NetworkConfig): Record<string, unknown> {
  const portMappings = sandbox.portMappings
    .filter(({ hostPort }) => hostPort > 0)
    .map((mapping) => ({ ...mapping, protocol: mapping.protocol.toLowerCase() }));
  if (portMappings.length > 0 && !network.plugins.some(({ capabilities }) => capabilities?.portMappings)) {
    const remedy = 'add {"type": "portmap", "capabilities": {"portMappings": true}} to its plugins';
    throw new RuntimeError('Invalid', `CNI network "${network.name}" cannot map host ports; ${remedy}`);
  }
  const bandwidth = { ...getBandwidthLimit('ingress', sandbox), ...getBandwidthLimit('egress', sandbox) };
  return {
    portMappings: portMappings.length > 0 ? portMappings : undefined,
    bandwidth: Object.keys(bandwidth).length > 0 ? bandwidth : undefined,
    dns: sandbox.dns,
    'io.kubernetes.cri.pod-annotations': sandbox.annotations,
  };
}

/** The value of CNI_ARGS. Its syntax has no escapes, so a name loses the characters that would add an argument. */
export function formatCniArgs(sandboxId: string, { pod }: SandboxConfig): string {
  return Object.entries({
    IgnoreUnknown: '1',
    K8S_POD_NAMESPACE: pod.namespace,
    K8S_POD_NAME: pod.name,
    K8S_POD_UID: pod.uid,
    K8S_POD_INFRA_CONTAINER_ID: sandboxId,
  })
    .map(([key, value]) => `${key}=${value.replace(/[;=]/g, '_')}`)
    .join(';');
}

function getBandwidthLimit(direction: 'ingress' | 'egress', { annotations }: SandboxConfig): Record<string, number> {
  const key = `kubernetes.io/${direction}-bandwidth`;
  const text = annotations[key];
  if (text === undefined) return {};
  if (!isQuantity(text)) throw new RuntimeError('Invalid', `annotation ${key} must be bits per second, such as 10M`);
  return { [`${direction}Rate`]: Math.ceil(parseQuantity(text)), [`${direction}Burst`]: UNLIMITED_BURST };
}
