import type { Pod, Service } from '../../kube/types.js';
import { hostAndPort } from '../../net/address.js';

/** The variables that tell a pod where services are. The API server's are given even with links turned off. */
export function serviceVariables(pod: Pod, services: Service[]): Map<string, string> {
  const linked = new Map<string, Service>();
  for (const service of services) {
    const { name, namespace } = service.metadata;
    if (!service.spec?.clusterIP || service.spec.clusterIP === 'None') continue;
    const isApiServer = namespace === 'default' && name === 'kubernetes' && !linked.has(name);
    const isNeighbour = namespace === pod.metadata.namespace && pod.spec.enableServiceLinks !== false;
    if (isApiServer || isNeighbour) linked.set(name, service);
  }
  return new Map([...linked.values()].flatMap(listLinkVariables));
}

function listLinkVariables({ metadata, spec }: Service): [string, string][] {
  const prefix = variableName(metadata.name);
  const ip = spec?.clusterIP ?? '';
  const variables: [string, string][] = [[`${prefix}_SERVICE_HOST`, ip]];
  for (const [index, { name, port, protocol = 'TCP' }] of (spec?.ports ?? []).entries()) {
    const scheme = protocol.toLowerCase();
    const url = `${scheme}://${hostAndPort(ip, port)}`;
    const link = `${prefix}_PORT_${port}_${protocol}`;
    if (index === 0) variables.push([`${prefix}_SERVICE_PORT`, `${port}`], [`${prefix}_PORT`, url]);
    if (name) variables.push([`${prefix}_SERVICE_PORT_${variableName(name)}`, `${port}`]);
    variables.push([link, url], [`${link}_PROTO`, scheme], [`${link}_PORT`, `${port}`], [`${link}_ADDR`, ip]);
  }
  return variables;
}

function variableName(name: string): string {
  return name.toUpperCase().replaceAll('-', '_');
}
