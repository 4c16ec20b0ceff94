// Works out where each Service leads and which names exist, as the endpoints controller and a cluster's DNS do.
import { isIPv4 } from 'node:net';
import type { Endpoints, Pod, PodStatus, Service } from '../kube/types.js';
import type { DnsRecord } from '../relay/dns.js';
import { isLocalNetworkAddress } from './addresses.js';
import type { Protocol, RoutingTable, ServicePort } from './protocol.js';
import type { RegisteredService } from './service-registry.js';

export interface NetworkMember {
  pod: Pod;
  status: PodStatus;
  address: string;
}

export interface TableFacts extends Pick<RoutingTable, 'clusterDomain' | 'nameservers'> {
  services: RegisteredService[];
  /** The pods that have an address and have not ended. */
  members: NetworkMember[];
}

type PortSpec = NonNullable<NonNullable<Service['spec']>['ports']>[number];

interface Endpoint {
  address: string;
  hostname?: string;
  /** Undefined if it does not serve that port of the Service. */
  findPort(port: PortSpec): number | undefined;
}

export function planRoutingTable({ clusterDomain, nameservers, services, members }: TableFacts): RoutingTable {
  const records: DnsRecord[] = [];
  const ports: ServicePort[] = [];
  const serviceNames = new Set<string>();
  for (const { service, endpoints: given } of services) {
    const name = `${service.metadata.name}.${service.metadata.namespace}.svc.${clusterDomain}`;
    const hasSelector = Object.keys(service.spec?.selector ?? {}).length > 0;
    const endpoints = hasSelector ? selectEndpoints(service, members) : readEndpoints(given);
    serviceNames.add(name);
    records.push(...listServiceRecords(name, service, endpoints));
    ports.push(...listServicePorts(service, endpoints));
  }

  const named = new Set(records.filter(({ type }) => type === 'PTR').map(({ name }) => name));
  for (const { pod, address } of members) {
    const { name: podName, namespace } = pod.metadata;
    if (!isIPv4(address)) continue;
    records.push({ name: `${hyphenate(address)}.${namespace}.pod.${clusterDomain}`, type: 'A', address });
    // As with Podman, and unlike in a cluster, a pod is also found by its bare name.
    const name = `${podName}.${namespace}.svc.${clusterDomain}`;
    if (serviceNames.has(name) || !/^[^.]{1,63}$/.test(podName)) continue;
    records.push(...listHostRecords(name, address).filter((record) => !named.has(record.name)));
  }
  return { clusterDomain, nameservers, records, ports };
}

function selectEndpoints({ metadata, spec }: Service, members: NetworkMember[]): Endpoint[] {
  const selector = Object.entries(spec?.selector ?? {});
  return members
    .filter(({ pod }) => pod.metadata.namespace === metadata.namespace)
    .filter(({ pod }) => selector.every(([label, value]) => pod.metadata.labels?.[label] === value))
    .filter((member) => spec?.publishNotReadyAddresses || isReady(member))
    .map(({ pod, address }) => ({
      address,
      hostname: pod.spec.subdomain === metadata.name ? pod.spec.hostname : undefined,
      findPort: (port) => findTargetPort(pod, port),
    }));
}

function isReady({ pod, status }: NetworkMember): boolean {
  const ready = status.conditions?.find(({ type }) => type === 'Ready');
  return ready?.status === 'True' && !pod.metadata.deletionTimestamp;
}

function findTargetPort({ spec }: Pod, { targetPort, protocol }: PortSpec): number | undefined {
  if (typeof targetPort === 'number') return targetPort;
  const sidecars = (spec.initContainers ?? []).filter(({ restartPolicy }) => restartPolicy === 'Always');
  return [...spec.containers, ...sidecars]
    .flatMap(({ ports }) => ports ?? [])
    .find((port) => port.name === targetPort && (port.protocol ?? 'TCP') === protocol)?.containerPort;
}

function readEndpoints(endpoints: Endpoints | undefined): Endpoint[] {
  return (endpoints?.subsets ?? []).flatMap(({ addresses, ports }) =>
    (addresses ?? []).map(({ ip, hostname }) => ({
      address: ip,
      hostname,
      findPort: ({ name }: PortSpec) => ports?.find((port) => (port.name ?? '') === (name ?? ''))?.port,
    })),
  );
}

function listServicePorts({ spec }: Service, endpoints: Endpoint[]): ServicePort[] {
  const address = spec?.clusterIP;
  if (!address || !isIPv4(address)) return [];
  return (spec.ports ?? []).map((port) => ({
    address,
    port: port.port,
    protocol: port.protocol as Protocol,
    nodePort: port.nodePort,
    hasAffinity: spec.sessionAffinity === 'ClientIP',
    backends: endpoints.flatMap((endpoint) => {
      const target = endpoint.findPort(port);
      return target === undefined ? [] : { address: endpoint.address, port: target };
    }),
  }));
}

function listServiceRecords(name: string, { spec }: Service, endpoints: Endpoint[]): DnsRecord[] {
  if (spec?.type === 'ExternalName') {
    return [{ name, type: 'CNAME', target: (spec.externalName ?? '').toLowerCase().replace(/\.$/, '') }];
  }
  const listPortRecords = (target: string, findPort: Endpoint['findPort']): DnsRecord[] =>
    (spec?.ports ?? []).flatMap((each) => {
      const port = findPort(each);
      if (port === undefined) return [];
      const owners = each.name ? [name, `_${each.name}._${each.protocol?.toLowerCase()}.${name}`] : [name];
      return owners.map((owner) => ({ name: owner, type: 'SRV', target, port }));
    });
  if (spec?.clusterIP && spec.clusterIP !== 'None') {
    return [...listHostRecords(name, spec.clusterIP), ...listPortRecords(name, ({ port }) => port)];
  }
  return endpoints
    .filter(({ address }) => isIPv4(address))
    .flatMap((endpoint) => {
      const { address, hostname } = endpoint;
      const own = `${hostname ?? hyphenate(address)}.${name}`;
      return [
        { name, type: 'A', address },
        ...listHostRecords(own, address),
        ...listPortRecords(own, (port) => endpoint.findPort(port)),
      ];
    });
}

function listHostRecords(name: string, address: string): DnsRecord[] {
  const reverse = `${address.split('.').reverse().join('.')}.in-addr.arpa`;
  const forward: DnsRecord = { name, type: 'A', address };
  return isLocalNetworkAddress(address) ? [forward, { name: reverse, type: 'PTR', target: name }] : [forward];
}

function hyphenate(address: string): string {
  return address.replaceAll('.', '-');
}
