// Decides where a connection or a datagram goes, and connects there.
import { once } from 'node:events';
import { connect, isIPv4, type Socket } from 'node:net';
import { hostAndPort } from '../../net/address.js';
import type { Source } from '../../relay/namespace.js';
import { isLocalNetworkAddress, isRoutable, NODE_ADDRESS } from '../addresses.js';
import type { Protocol, ServicePort, SocketAddress } from '../protocol.js';

export interface ReachablePod {
  connectInwards(address: string, port: number, from?: Source): Promise<Socket>;
  inject(packet: Buffer): void;
}

const MAX_REMEMBERED_CLIENTS = 10_000;

export class Router {
  readonly findPod: (address: string) => ReachablePod | undefined;
  #ports = new Map<string, ServicePort>();
  #clusterIps = new Set<string>();
  /** The backend that each Service's port used last: for all its clients, or with affinity for one. */
  readonly #lastUsed = new Map<string, string>();

  constructor(findPod: Router['findPod']) {
    this.findPod = findPod;
  }

  setPorts(ports: ServicePort[]): void {
    this.#ports = new Map(ports.map((port) => [`${port.protocol} ${formatAddress(port)}`, port]));
    this.#clusterIps = new Set(ports.map(({ address }) => address));
  }

  /** Where `to` leads now. Nowhere for a Service with no ready pod, or an address that no pod has. */
  listBackends(protocol: Protocol, to: SocketAddress): SocketAddress[] {
    const backends = this.#ports.get(`${protocol} ${formatAddress(to)}`)?.backends ?? [to];
    return backends.filter(({ address }) =>
      isLocalNetworkAddress(address) ? this.findPod(address) : isRoutable(address) && !this.#clusterIps.has(address),
    );
  }

  /** The backends in the order in which to try them: each goes first in turn, unless the client keeps to one. */
  chooseBackends(protocol: Protocol, to: SocketAddress, client: string): SocketAddress[] {
    const backends = this.listBackends(protocol, to);
    const port = `${protocol} ${formatAddress(to)}`;
    const service = this.#ports.get(port);
    if (!service) return backends;

    const findLast = (key: string): number => backends.findIndex((it) => formatAddress(it) === this.#lastUsed.get(key));
    const keys = service.hasAffinity ? [port, `${port} ${client}`] : [port];
    const kept = keys[1] === undefined ? -1 : findLast(keys[1]);
    const first = kept >= 0 ? kept : (findLast(port) + 1) % backends.length;
    const chosen = backends[first];
    if (this.#lastUsed.size > MAX_REMEMBERED_CLIENTS) this.#lastUsed.clear();
    if (chosen && kept < 0) for (const key of keys) this.#lastUsed.set(key, formatAddress(chosen));
    return [...backends.slice(first), ...backends.slice(0, first)];
  }

  /** Undefined if nothing there accepts. A pod sees the connection as coming from `client`. */
  async dial(to: SocketAddress, client: string): Promise<Socket | undefined> {
    for (const { address, port } of this.chooseBackends('TCP', to, client)) {
      const from = { address: translateClient(client) };
      const socket = await (
        this.findPod(address)?.connectInwards(address, port, from) ?? dialOutside(address, port)
      ).catch(() => {});
      if (socket) return socket;
    }
    return undefined;
  }
}

/** The client's address as a pod sees it. A loopback address would mean the pod itself. */
export function translateClient(address: string): string {
  return isIPv4(address) && isRoutable(address) ? address : NODE_ADDRESS;
}

export function formatAddress({ address, port }: SocketAddress): string {
  return hostAndPort(address, port);
}

async function dialOutside(host: string, port: number): Promise<Socket> {
  const socket = connect({ host, port, allowHalfOpen: true }).on('error', () => {});
  await once(socket, 'connect');
  return socket;
}
