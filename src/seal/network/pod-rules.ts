// From an admitted pod to its network's rules, and from what the relay counted to what people are told.
import type { Pod } from '../../kube/types.js';
import { allContainers } from '../../pod-api/pod.js';
import { generateDnsConfig } from '../../pods/config/dns.js';
import type { DnsConfig } from '../../runtime/config.js';
import type { Admission } from '../admission.js';
import { ANY_PEER } from '../approval/approval.js';
import type { SealSettings } from '../deps.js';
import type { PodEntry } from '../pod-index.js';
import type { RunFacts } from '../receipts/statement.js';
import { formatHostPort } from './hosts.js';
import type { NetworkUsage } from './protocol.js';
import { suggestGrant } from './refusals.js';
import { type NetworkRules, planNetwork } from './rules.js';

export function planPodNetwork(pod: Pod, { grants, task }: Admission, settings: SealSettings): NetworkRules {
  const { conventions } = settings;
  const dns = { ...settings.dns, resolverFile: settings.dns.resolverFile ?? '/etc/resolv.conf' };
  const resolve = (spec: Pod['spec']): DnsConfig | undefined => generateDnsConfig({ ...pod, spec }, dns, () => {});
  const { servers = [], searches = [] } = resolve({ containers: [] }) ?? {};
  return planNetwork({
    podIp: settings.getNodeIp(),
    ports: allContainers(pod.spec)
      .flatMap(({ ports = [] }) => ports)
      .map(({ containerPort: port, protocol }) => ({ port, protocol, scope: task.portScopes?.[port] })),
    domain: conventions && { id: conventions.domainId, clusterDefinition: task.clusterDefinition, taskId: task.id },
    peers: grants.peers.includes(ANY_PEER) ? task.parties : grants.peers,
    reach: grants.reach,
    dns: { servers, searches },
    podNameservers: resolve(pod.spec)?.servers,
  });
}

export function describeTraffic(
  usage: NetworkUsage | undefined,
): Pick<RunFacts, 'peers' | 'refused' | 'refusedOmitted'> {
  const { outbound = [], inbound = [], refused = [], refusedUnlisted } = usage ?? {};
  const describe = (
    destination: string,
    { connections, bytesSent, bytesReceived }: (typeof outbound)[number],
  ): RunFacts['peers'][number] => ({
    destination,
    connections,
    bytesSent,
    bytesReceived,
  });
  return {
    peers: [
      ...outbound.map((each) => describe(formatHostPort(each), each)),
      ...inbound.map((each) => describe(`from ${each.host} to port ${each.port}`, each)),
    ],
    refused: refused.map((each) => ({ kind: each.kind, target: formatHostPort(each), count: each.count })),
    refusedOmitted: refusedUnlisted,
  };
}

export function explainRefusals(rules: NetworkRules, { refused }: NetworkUsage): PodEntry['refused'] {
  return refused.map((each) => ({ target: formatHostPort(each), count: each.count, ...suggestGrant(rules, each) }));
}
