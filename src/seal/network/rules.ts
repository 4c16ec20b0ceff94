// Decides what a sealed pod may reach, and where it is reached. The relay only carries this out.
import { createHash } from 'node:crypto';
import { isIP } from 'node:net';
import * as v from 'valibot';
import { errorMessage, UserError } from '../../errors/errors.js';
import { printable } from '../../log/printable.js';
import {
  formatHostPort,
  GATEWAY_PORT,
  GATEWAY_TLS_PORT,
  type HostPort,
  isKusciaService,
  parseDomain,
  parseHostPort,
  REPORTER_HOST,
} from './hosts.js';
import { LIMITS } from './limits.js';

export interface NetworkFacts {
  podIp: string;
  /** The containers' ports, each with its scope from `ALLOCATED_PORTS`, if it has one. */
  ports: { port: number; protocol?: string; scope?: string }[];
  /** Only on a Kuscia domain's node. The definition is the text of `TASK_CLUSTER_DEFINE` or `CLUSTER_DEFINE`. */
  domain?: { id: string; clusterDefinition?: string; taskId?: string };
  /** The approval's `--peer` and `--reach`. */
  peers: string[];
  reach: string[];
  /** The node's settings for pods of this namespace. Never the pod's `dnsConfig`: the relay asks these servers. */
  dns: { servers: string[]; searches: string[] };
  /** The name servers in the pod's resolv.conf, if they are others. */
  podNameservers?: string[];
}

/** Plain JSON, which the relay keeps on disk. */
export interface NetworkRules {
  podIp: string;
  isDomain: boolean;
  dns: {
    /** The addresses in the pod at which the relay answers. */
    listen: string[];
    /** Each name that it knows, with its address in the pod. */
    names: [name: string, address: string][];
    servers: string[];
    searches: string[];
  };
  destinations: Destination[];
  /** The TCP ports that the pod declares. The relay cannot listen on these for a destination. */
  ownPorts: number[];
  /** Those that answer at the pod's IP, from outside. */
  inbound: number[];
  /** What was asked for and is not served, by `HOST` or `HOST:PORT`. */
  omitted: Omission[];
}

export type Destination = Target & {
  /** Where the relay listens for it in the pod. */
  address: string;
};

type Target = Required<HostPort> &
  (
    | {
        /** `tcp` is carried as bytes. With `http`, each request is checked. */
        protocol: 'tcp' | 'http';
        grantedBy: 'domain' | 'peer' | 'reach';
      }
    | { protocol: 'progress'; grantedBy: 'task'; taskId: string }
  );

export interface Omission extends HostPort {
  reason: string;
  /** The domain whose `--peer` would allow it. */
  peer?: string;
  /** Whether no grant can allow it. */
  isFinal?: boolean;
}

/** The range from which Kuscia gives tasks their ports. */
const TASK_PORTS = { first: 20_000, last: 32_767 };

const Service = v.object({ endpoints: v.nullish(v.array(v.string()), []) });
const Party = v.object({ services: v.nullish(v.array(Service), []) });
const ClusterDefinition = v.object({ parties: v.nullish(v.array(Party), []) });

/** Throws a `UserError` for a grant or a cluster definition that cannot be read. */
export function planNetwork(facts: NetworkFacts): NetworkRules {
  const tcpPorts = facts.ports.filter(({ protocol = 'TCP' }) => protocol === 'TCP');
  const declared = new Set(tcpPorts.map(({ port }) => port));
  const targets = new Map<string, Target>();
  const omitted: Omission[] = [];
  const ownNames = new Set<string>();

  for (const candidate of listCandidates(facts)) {
    if ('reason' in candidate) omitted.push(candidate);
    else if (!declared.has(candidate.port)) targets.set(formatHostPort(candidate), candidate);
    else if (candidate.grantedBy === 'domain' && candidate.protocol === 'tcp') ownNames.add(candidate.host);
    else
      omitted.push({
        host: candidate.host,
        port: candidate.port,
        reason: describeClash(candidate.port),
        isFinal: true,
      });
  }
  if (targets.size > LIMITS.destinations) {
    throw new UserError(`the pod has ${targets.size} destinations, and a sealed pod may have ${LIMITS.destinations}`);
  }

  const addresses = new Map([...ownNames].map((name) => [name, facts.podIp]));
  const nameservers = (facts.podNameservers ?? facts.dns.servers).filter((server) => isIP(server));
  const taken = new Set([facts.podIp, ...nameservers, ...[...targets.values()].map(({ host }) => host)]);
  const destinations = [...targets.values()].map((target) => {
    if (!isIP(target.host) && !addresses.has(target.host)) addresses.set(target.host, pickAddress(target.host, taken));
    return { ...target, address: addresses.get(target.host) ?? target.host };
  });
  return {
    podIp: facts.podIp,
    isDomain: facts.domain !== undefined,
    dns: {
      // A resolv.conf with no server means the machine itself.
      listen: nameservers.length > 0 ? [...new Set(nameservers)] : ['127.0.0.1'],
      names: [...addresses],
      servers: facts.dns.servers,
      searches: facts.dns.searches.map((search) => search.toLowerCase().replace(/\.$/, '')).filter(Boolean),
    },
    destinations,
    ownPorts: [...declared],
    inbound: [...new Set(tcpPorts.filter(({ scope }) => scope !== 'Local').map(({ port }) => port))],
    omitted: omitted.filter((omission) => !isTarget(omission, targets)).slice(0, LIMITS.destinations),
  };
}

/** The relay's listener for a destination would keep the pod from binding the same port on 0.0.0.0. */
export function describeClash(port: number): string {
  return `the pod declares port ${port} itself; give one of the two another port`;
}

/** Checks one `--reach`. `agent approve` calls it too, so that a mistake shows there and not when a pod starts. */
export function parseReach(text: string): Required<HostPort> {
  const { host, port } = parseHostPort(text.trim()) ?? {};
  if (host === undefined || port === undefined || host === '0.0.0.0' || host === '::') {
    const examples = 'datamesh:8071, 10.0.0.5:5432 or [fd00::5]:5432';
    throw new UserError(`--reach "${printable(text)}" is not one HOST:PORT; write it like ${examples}`);
  }
  return { host: host === 'localhost' ? '127.0.0.1' : host, port };
}

/** Of two with the same host and port the later counts, so the owner's own words come last. */
function* listCandidates({ domain, peers, reach }: NetworkFacts): Generator<Target | Omission> {
  if (domain) {
    const { id, clusterDefinition, taskId } = domain;
    for (const endpoint of readEndpoints(clusterDefinition)) yield classifyEndpoint(endpoint, id, peers);
    if (taskId) yield { host: REPORTER_HOST, port: GATEWAY_PORT, protocol: 'progress', grantedBy: 'task', taskId };
  }
  for (const { host, port } of reach.map(parseReach)) {
    if (domain && port === GATEWAY_TLS_PORT && host.endsWith('.svc')) {
      yield { host, port, reason: "requests to the gateway's TLS port cannot be checked; use port 80", isFinal: true };
    } else {
      // Many names lead to the gateway, `datamesh` among them. So in a domain, port 80 is never carried unread.
      yield { host, port, protocol: domain && port === GATEWAY_PORT ? 'http' : 'tcp', grantedBy: 'reach' };
    }
  }
}

/** The control plane writes the definition, and no approval covers it. So only the name says whose an endpoint is. */
function classifyEndpoint(endpoint: string, ownDomain: string, peers: string[]): Target | Omission {
  const { host = printable(endpoint.slice(0, 260)), port = GATEWAY_PORT } = parseHostPort(endpoint) ?? {};
  const domain = parseHostPort(endpoint) && parseDomain(host);
  if (!domain) return { host, port, reason: 'it is not of the form SERVICE.DOMAIN.svc' };
  if (isKusciaService(host)) return { host, port, reason: 'it is a part of Kuscia, and not of a task' };
  if (domain === ownDomain) {
    if (port === GATEWAY_PORT) return { host, port, protocol: 'http', grantedBy: 'domain' };
    if (port >= TASK_PORTS.first && port <= TASK_PORTS.last)
      return { host, port, protocol: 'tcp', grantedBy: 'domain' };
    return { host, port, reason: 'Kuscia does not give that port to tasks' };
  }
  // Another domain's names all resolve to the gateway's machine, where that port would be some other task's.
  if (port !== GATEWAY_PORT) return { host, port, reason: `that port is open only within ${domain}`, isFinal: true };
  if (!peers.includes(domain)) return { host, port, reason: `${domain} is not a granted peer`, peer: domain };
  return { host, port, protocol: 'http', grantedBy: 'peer' };
}

function readEndpoints(definition: string | undefined): string[] {
  if (!definition?.trim()) return [];
  if (Buffer.byteLength(definition) > LIMITS.clusterDefinitionBytes) {
    throw new UserError(`the pod's cluster definition is over the limit of ${LIMITS.clusterDefinitionBytes} bytes`);
  }
  try {
    const { parties } = v.parse(ClusterDefinition, JSON.parse(definition));
    return [...new Set(parties.flatMap(({ services }) => services.flatMap(({ endpoints }) => endpoints)))];
  } catch (error) {
    const cause = printable(errorMessage(error).slice(0, 200));
    throw new UserError(`the pod's cluster definition is not as Kuscia writes it: ${cause}`, { cause: error });
  }
}

function isTarget(hostPort: HostPort, targets: Map<string, Target>): boolean {
  return targets.has(formatHostPort(hostPort));
}

/**
 * An address of 198.18.0.0/15, which no real network routes (RFC 2544). It follows from the name, so one that a
 * program has looked up stays good when the rules change.
 */
function pickAddress(name: string, taken: Set<string>): string {
  for (let index = createHash('sha256').update(name).digest().readUInt32BE(); ; index++) {
    const address = `198.${18 + ((index >>> 16) & 1)}.${(index >>> 8) & 255}.${index & 255}`;
    if (taken.has(address)) continue;
    taken.add(address);
    return address;
  }
}
