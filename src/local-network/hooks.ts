// Puts pods on the local network. Until a pod or a Service needs it, none of the network's code is loaded.
import { isIPv4 } from 'node:net';
import { errorMessage } from '../errors/errors.js';
import { readIfPresent } from '../host/files.js';
import type { Endpoints, Pod, Service } from '../kube/types.js';
import type { NodeHooks, PodHandle, PodHooks } from '../pod-api/hooks.js';
import type { PodRunner } from '../pod-api/runner.js';
import type { ServedServices, ServiceNetwork } from '../pod-api/services.js';
import { generateDnsConfig, parseResolverFile } from '../pods/config/dns.js';
import { listAttachedPods } from '../relay/protocol.js';
import type { DnsConfig } from '../runtime/config.js';
import type { Runtime } from '../runtime/contract.js';
import { DNS_ADDRESS, isRoutable } from './addresses.js';
import type { LocalNetwork, LocalNetworkOptions } from './network.js';

export interface NetworkHooksOptions extends Pick<LocalNetworkOptions, 'folder' | 'log' | 'clusterDomain'> {
  runtime: Pick<Runtime, 'info' | 'isolateNetwork'>;
  resolverFile?: string;
  /** Whether a source's pods and Services may be on the network. Others must not draw its traffic or open ports. */
  admits(source: string): boolean;
  /** Whether a source's pods have a cluster to talk to. They then join only if there is a Service in their namespace. */
  usesCluster(source: string): boolean;
}

const STATE_KEY = 'local-network';

export class LocalNetworkHooks implements NodeHooks, ServiceNetwork {
  readonly #options: NetworkHooksOptions;
  readonly #resolverFile: string;
  #runner: Pick<PodRunner, 'list'> | undefined;
  #areAllListed = false;
  #network: LocalNetwork | undefined;

  constructor(options: NetworkHooksOptions) {
    this.#options = options;
    this.#resolverFile = options.resolverFile ?? '/etc/resolv.conf';
  }

  /** Takes up the network of an earlier agent, if it has pods. */
  async open(): Promise<void> {
    if (listAttachedPods(this.#options.folder).length > 0) await this.#load();
  }

  /** Keeps Services' endpoints in step with the runner's pods. `listed` resolves once it lists every pod on the node. */
  follow(runner: Pick<PodRunner, 'list' | 'onChange'>, listed: Promise<unknown>): void {
    this.#runner = runner;
    runner.onChange(({ source }) => this.#options.admits(source) && this.#network?.refresh());
    void listed.then(() => {
      this.#areAllListed = true;
      this.#network?.finishRecovery();
    });
  }

  async setServices(source: string, services: Service[], endpoints?: Endpoints[]): Promise<ServedServices> {
    if (services.length === 0 && !this.#network) return { services: [], faults: [] };
    try {
      if (!this.#options.admits(source)) throw new Error("a sealed node serves only its owner's own Services");
      const gap = (await this.#options.runtime.info()).gaps?.network;
      if (gap) throw new Error(`pods cannot have a network of their own here, since ${gap}`);
      return await (await this.#load()).setServices(source, services, endpoints);
    } catch (error) {
      const message = errorMessage(error);
      return {
        services: [],
        faults: services.map(({ metadata: { namespace = '', name } }) => ({ namespace, name, message })),
      };
    }
  }

  attach(handle: PodHandle): PodHooks | undefined {
    const { metadata, spec } = handle.getPod();
    if (!this.#options.admits(handle.source) || spec.hostNetwork) return undefined;
    const { uid } = metadata;
    const getSaved = (): string | undefined => (handle.loadState(STATE_KEY) as string | null) ?? undefined;
    let address = getSaved();
    let attachedSandbox: string | undefined;
    if (address) this.#network?.reserveAddress(uid, address);

    return {
      amendSandbox: async (config) => {
        if (!address && !(await this.#shouldJoin(handle))) return;
        address = (await this.#load()).reserveAddress(uid, address);
        config.isolatedNetwork = { ips: [address] };
        config.dns = this.#generateDnsConfig(handle.getPod());
        config.portMappings = [];
      },
      prepareSandbox: async (sandbox) => {
        if (!address || sandbox.id === attachedSandbox) return;
        const network = await this.#load();
        // A sandbox that was made on another network stays there.
        const isOwn = sandbox.ips[0] === address;
        if (isOwn) await network.attach(handle.getPod(), await this.#options.runtime.isolateNetwork(sandbox.id));
        else await network.release(uid);
        if (isOwn) attachedSandbox = sandbox.id;
        else address = undefined;
        if (address !== getSaved()) handle.saveState(STATE_KEY, address ?? null);
      },
      getDialer: () => (getSaved() ? async (port) => (await this.#load()).relay.connect(uid, port) : undefined),
      release: () => {
        if (address) void this.#network?.release(uid);
      },
    };
  }

  async close(): Promise<void> {
    await this.#network?.close();
  }

  async #shouldJoin(handle: PodHandle): Promise<boolean> {
    const { podNetworks, gaps } = await this.#options.runtime.info();
    if (gaps?.network) return false;
    if (this.#network?.hasServices(handle.getPod().metadata.namespace)) return true;
    return !podNetworks && !this.#options.usesCluster(handle.source);
  }

  #generateDnsConfig(pod: Pod): DnsConfig | undefined {
    const { clusterDomain } = this.#options;
    const settings = { clusterDns: [DNS_ADDRESS], clusterDomain, resolverFile: this.#resolverFile };
    const config = generateDnsConfig(pod, settings, () => {});
    if (!config || pod.spec.dnsPolicy === 'None') return config;
    // The pod cannot reach a server on the node's loopback or by IPv6, but the relay can ask it.
    const servers = config.servers.map((server) => (isIPv4(server) && isRoutable(server) ? server : DNS_ADDRESS));
    return { ...config, servers: servers.length > 0 ? [...new Set(servers)] : [DNS_ADDRESS] };
  }

  async #load(): Promise<LocalNetwork> {
    const { LocalNetwork } = await import('./network.js');
    if (this.#network) return this.#network;
    this.#network = new LocalNetwork({
      ...this.#options,
      listNameservers: () => {
        const { servers } = parseResolverFile(readIfPresent(this.#resolverFile) ?? '');
        // A file with no server means the machine itself.
        return servers.length > 0 ? servers : ['127.0.0.1'];
      },
      listPods: () => this.#runner?.list().filter(({ source }) => this.#options.admits(source)) ?? [],
    });
    if (this.#areAllListed) this.#network.finishRecovery();
    return this.#network;
  }
}
