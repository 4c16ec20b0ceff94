// What the agent tells the local network's relay. All of it is plain JSON, which the relay keeps on disk.
import type { DnsRecord } from '../relay/dns.js';

export type Protocol = 'TCP' | 'UDP';

export interface SocketAddress {
  address: string;
  port: number;
}

export interface LocalPodRules {
  podIp: string;
  hostPorts: { protocol: Protocol; hostIP: string; hostPort: number; containerPort: number }[];
}

export interface RoutingTable {
  clusterDomain: string;
  /** The node's, which are asked for names outside the cluster domain. */
  nameservers: string[];
  records: DnsRecord[];
  ports: ServicePort[];
}

export interface ServicePort extends SocketAddress {
  protocol: Protocol;
  nodePort?: number;
  /** Whether a client keeps to one backend. */
  hasAffinity: boolean;
  backends: SocketAddress[];
}

/** The answer to a new table: the node ports that could not be opened. */
export type PortFailures = { nodePort: number; message: string }[];
