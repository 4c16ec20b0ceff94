// Connects to a pod's destinations, from the node. Only the names in its rules are ever looked up.
import { lookup, Resolver } from 'node:dns/promises';
import { BlockList, isIP, type LookupFunction, type Socket } from 'node:net';
import { networkInterfaces } from 'node:os';
import type { Destination, NetworkRules } from '../rules.js';

const CACHE_MS = 5000;
const CONNECT_TIMEOUT_MS = 30_000;
const PRIVATE_NETWORKS = ['10.0.0.0/8', '100.64.0.0/10', '172.16.0.0/12', '192.168.0.0/16', 'fc00::/7'];

export class Dialer {
  readonly #dns: NetworkRules['dns'];
  readonly #cache = new Map<Destination, { addresses: Promise<string[]>; expiresAt: number }>();
  #resolver: Resolver | undefined;

  constructor(dns: NetworkRules['dns']) {
    this.#dns = dns;
  }

  /** Begins to connect `socket`, and returns it. */
  dial(destination: Destination, socket: Socket): Socket {
    const find: LookupFunction = (_host, _options, done) =>
      void this.#resolveCached(destination).then(
        (addresses) =>
          done(
            null,
            addresses.map((address) => ({ address, family: isIP(address) })),
          ),
        (error: Error) => done(error, []),
      );
    const { host, port } = destination;
    socket.setNoDelay().connect({ host, port, lookup: find, autoSelectFamily: true });
    const timer = setTimeout(() => socket.destroy(new Error(`connecting to ${host} timed out`)), CONNECT_TIMEOUT_MS);
    const cancel = (): void => clearTimeout(timer);
    return socket.once('connect', cancel).once('close', cancel);
  }

  #resolveCached(destination: Destination): Promise<string[]> {
    const cached = this.#cache.get(destination);
    if (cached && cached.expiresAt > performance.now()) return cached.addresses;
    const entry = { addresses: this.#resolve(destination), expiresAt: Infinity };
    this.#cache.set(destination, entry);
    entry.addresses.then(
      () => {
        entry.expiresAt = performance.now() + CACHE_MS;
      },
      // A peer's Service often appears a moment after the pod first asks for it.
      () => this.#cache.delete(destination),
    );
    return entry.addresses;
  }

  async #resolve({ host, grantedBy }: Destination): Promise<string[]> {
    const addresses = grantedBy === 'reach' ? await this.#search(host) : await this.#query(host);
    if (addresses.length === 0) throw new Error(`the node's DNS has no address for ${host}`);
    if (grantedBy !== 'domain') return addresses;
    // The control plane writes the Endpoints behind the domain's own names, and could point one anywhere.
    const near = addresses.filter(isNear);
    if (near.length > 0) return near;
    throw new Error(`${host} is at ${addresses[0]}, outside the node's own and private networks; --reach allows that`);
  }

  /** A name with a dot is first tried as it is, so that no Service can stand in for a host that the owner meant. */
  async #search(host: string): Promise<string[]> {
    const searched = this.#dns.searches.map((search) => `${host}.${search}`);
    for (const name of host.includes('.') ? [host, ...searched] : [...searched, host]) {
      const addresses = await this.#query(name);
      if (addresses.length > 0) return addresses;
    }
    // An offline machine may know the name only from /etc/hosts.
    return (await lookup(host, { all: true }).catch(() => [])).map(({ address }) => address);
  }

  async #query(name: string): Promise<string[]> {
    if (!this.#resolver) {
      this.#resolver = new Resolver({ timeout: 2000, tries: 2 });
      if (this.#dns.servers.length > 0) this.#resolver.setServers(this.#dns.servers);
    }
    try {
      return await this.#resolver.resolve4(name);
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'ENODATA') return [];
      return this.#resolver.resolve6(name).catch(() => []);
    }
  }
}

/** Whether an address is private or on one of the node's networks. Loopback and link-local ones are neither. */
function isNear(address: string): boolean {
  const attached = Object.values(networkInterfaces())
    .flatMap((entries) => entries ?? [])
    .flatMap(({ internal, cidr }) => (internal || !cidr || /^(169\.254\.|fe80:)/.test(cidr) ? [] : cidr));
  const networks = new BlockList();
  for (const cidr of [...PRIVATE_NETWORKS, ...attached]) {
    const [network = '', bits] = cidr.split('/');
    networks.addSubnet(network, Number(bits), isIP(network) === 4 ? 'ipv4' : 'ipv6');
  }
  return networks.check(address, isIP(address) === 4 ? 'ipv4' : 'ipv6');
}
