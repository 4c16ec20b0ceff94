import * as v from 'valibot';
import type { Service } from '../../../kube/types.js';
import { portOrName } from './container.js';
import { head, withSpec } from './objects.js';
import type { Violation } from './pod-rules.js';
import {
  address,
  anyMapping,
  dnsLabel,
  each,
  fields,
  flag,
  integer,
  labels,
  listOf,
  oneOf,
  port,
  text,
  withDefault,
  word,
} from './values.js';

const protocol = withDefault(oneOf('TCP', 'UDP', 'SCTP'), 'TCP');

const servicePort = v.pipe(
  fields(
    { port, protocol },
    {
      name: dnsLabel,
      targetPort: v.lazy((input) => (input === 0 || input === '' ? v.unknown() : portOrName)),
      nodePort: integer(0, 65_535),
      appProtocol: text,
    },
  ),
  v.transform((given) => ({ ...given, targetPort: given.targetPort || given.port })),
);

export const service = withSpec(
  fields(
    { type: withDefault(oneOf('ClusterIP', 'NodePort', 'LoadBalancer', 'ExternalName'), 'ClusterIP') },
    {
      ...each(['clusterIP', 'loadBalancerIP', 'loadBalancerClass', 'ipFamilyPolicy', 'trafficDistribution'], text),
      ...each(['clusterIPs', 'externalIPs', 'loadBalancerSourceRanges', 'ipFamilies'], listOf(text)),
      ...each(['externalTrafficPolicy', 'internalTrafficPolicy'], oneOf('Cluster', 'Local')),
      ...each(['publishNotReadyAddresses', 'allocateLoadBalancerNodePorts'], flag),
      ports: listOf(servicePort),
      selector: labels,
      externalName: word,
      healthCheckNodePort: integer(0, 65_535),
      sessionAffinity: oneOf('None', 'ClientIP'),
      sessionAffinityConfig: anyMapping,
    },
  ),
);

const addresses = listOf(fields({ ip: address }, { hostname: dnsLabel, nodeName: text, targetRef: anyMapping }));
const endpointPorts = listOf(fields({ port, protocol }, { name: dnsLabel, appProtocol: text }));

export const endpoints = fields(head, {
  subsets: listOf(fields({}, { addresses, notReadyAddresses: addresses, ports: endpointPorts })),
});

export function* validateService({ metadata, spec = {} }: Service): Generator<Violation> {
  const { type, clusterIP, externalName, ports = [] } = spec;
  if (!v.is(dnsLabel, metadata.name)) {
    yield { path: ['metadata', 'name'], message: 'must be at most 63 lower-case letters, digits and "-"' };
  }
  if (type === 'ExternalName' && !externalName) yield { path: ['spec', 'externalName'], message: 'is required' };
  if (type !== 'ExternalName' && clusterIP !== 'None' && ports.length === 0) {
    yield { path: ['spec', 'ports'], message: 'is required' };
  }
  const seen = new Set<string>();
  for (const [index, { name, port, protocol, nodePort }] of ports.entries()) {
    const at = (field: string): Violation['path'] => ['spec', 'ports', index, field];
    if (!name && ports.length > 1) yield { path: at('name'), message: 'is required where there are several ports' };
    if (nodePort && type === 'ClusterIP') yield { path: at('nodePort'), message: 'needs type: NodePort' };
    if (seen.has(`${port}/${protocol}`)) yield { path: at('port'), message: 'is given twice' };
    seen.add(`${port}/${protocol}`);
  }
}
