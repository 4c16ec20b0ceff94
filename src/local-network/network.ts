// The agent's side of the local network, which gives pods addresses and serves Services with no control plane.
import { join } from 'node:path';
import type { Logger } from 'pino';
import { errorMessage } from '../errors/errors.js';
import { publishFile, readIfPresent } from '../host/files.js';
import { packageFile } from '../host/package.js';
import type { Endpoints, Pod, Service } from '../kube/types.js';
import { hasFinished, listHostPorts } from '../pod-api/pod.js';
import type { PodView } from '../pod-api/runner.js';
import type { ServedServices, ServiceNetwork } from '../pod-api/services.js';
import { RelaySupervisor } from '../relay/supervisor.js';
import { POD_ADDRESSES, pickFree } from './addresses.js';
import type { LocalPodRules, PortFailures, RoutingTable } from './protocol.js';
import { type NetworkMember, planRoutingTable } from './routing-table.js';
import { describeFault, type RegisteredService, ServiceRegistry } from './service-registry.js';

export interface LocalNetworkOptions {
  /** The relay's. It is made on first use. */
  folder: string;
  log: Pick<Logger, 'warn'>;
  clusterDomain: string;
  listNameservers(): string[];
  /** The pods that Services may select. */
  listPods(): Pick<PodView, 'pod' | 'status' | 'dropped' | 'orphaned'>[];
  /** Runs the relay; the bundled program unless given. */
  command?: string[];
}

const NODE_PORT_ATTEMPTS = 5;

export class LocalNetwork implements ServiceNetwork {
  readonly relay: RelaySupervisor<LocalPodRules, RoutingTable>;
  readonly #options: LocalNetworkOptions;
  readonly #servicesFile: string;
  readonly #registry: ServiceRegistry;
  /** By the pod's UID. */
  readonly #addresses = new Map<string, string>();
  /** The relay serves an earlier agent's pods, and a table made now might lack some of them. */
  #isRecovering: boolean;
  #sent: { pid: number; table: string; hasNodePorts: boolean } | undefined;
  #sending: Promise<unknown> = Promise.resolve();
  #nextSending: Promise<PortFailures> | undefined;
  #attaching = 0;
  #detaching: Promise<unknown> = Promise.resolve();
  #isClosed = false;

  constructor(options: LocalNetworkOptions) {
    const { folder, log, command = [process.execPath, packageFile('dist/local-relay.js')] } = options;
    this.#options = options;
    this.#servicesFile = join(folder, 'services.json');
    this.relay = new RelaySupervisor({ folder, log, command });
    this.#isRecovering = this.relay.list().length > 0;
    this.#registry = new ServiceRegistry(this.#isRecovering ? this.#readServices() : []);
    // A failure is logged, and tried again.
    if (this.#isRecovering) this.relay.start().catch(() => {});
  }

  /** Call it once every pod on the node is listed. Until then, an earlier agent's table stays in force. */
  finishRecovery(): void {
    this.#isRecovering = false;
    for (const podUid of this.relay.list()) if (!this.#addresses.has(podUid)) void this.release(podUid);
    this.refresh();
  }

  hasServices(namespace: string): boolean {
    return this.#registry.list().some(({ service }) => service.metadata.namespace === namespace);
  }

  async setServices(source: string, services: Service[], endpoints: Endpoints[] = []): Promise<ServedServices> {
    const asked = new Set(services.flatMap(listNodePorts));
    const busy = new Set<number>();
    for (let attempt = 1; ; attempt++) {
      const served = this.#registry.set(source, services, endpoints, busy);
      const failures = await this.#send().catch((error: unknown) =>
        served.services.flatMap(listNodePorts).map((nodePort) => ({ nodePort, message: errorMessage(error) })),
      );
      const failed = served.services.flatMap((service) =>
        failures.filter(({ nodePort }) => listNodePorts(service).includes(nodePort)).map((it) => ({ ...it, service })),
      );
      const chosen = failed.filter(({ nodePort }) => !asked.has(nodePort));
      if (chosen.length === 0 || attempt === NODE_PORT_ATTEMPTS) {
        served.faults.push(...failed.map(({ service, message }) => describeFault(service, message)));
        return served;
      }
      for (const { nodePort } of chosen) busy.add(nodePort);
    }
  }

  /** The pod's address, until `release`. `saved` is the one that an earlier agent gave it. */
  reserveAddress(podUid: string, saved?: string): string {
    const known = this.#addresses.get(podUid) ?? saved;
    const taken = new Set(known ? [] : this.#addresses.values());
    const address = known ?? pickFree(POD_ADDRESSES, podUid, (candidate) => taken.has(candidate));
    this.#addresses.set(podUid, address);
    return address;
  }

  /** Connects the pod's namespace, and publishes its host ports. Safe to repeat. */
  async attach(pod: Pod, namespace: string): Promise<void> {
    const { uid } = pod.metadata;
    const hostPorts = listHostPorts(pod).map(({ protocol, hostIP = '0.0.0.0', hostPort, containerPort }) => {
      if (protocol === 'SCTP')
        throw new Error(`hostPort ${hostPort} is for SCTP, which is not carried; use TCP or UDP`);
      return { protocol, hostIP, hostPort, containerPort };
    });
    this.#attaching++;
    try {
      // The pod that this one replaces may still hold its host ports.
      await this.#detaching;
      await Promise.all([
        this.relay.attach(uid, namespace, { podIp: this.reserveAddress(uid), hostPorts }),
        this.#send(),
      ]);
    } finally {
      this.#attaching--;
    }
  }

  /** Frees the pod's address and host ports. Never rejects: the next agent detaches what is left. */
  async release(podUid: string): Promise<void> {
    const detaching = this.relay.detach(podUid).catch((error: unknown) => this.#warn('cannot detach a pod', error));
    this.#detaching = Promise.all([this.#detaching, detaching]).then(() => {});
    await detaching;
    this.#addresses.delete(podUid);
    this.refresh();
  }

  /** Call it when a pod has changed. */
  refresh(): void {
    this.#send().catch((error: unknown) => this.#warn('cannot update its routes', error));
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await Promise.all([this.#sending, this.#detaching]);
    await this.relay.close();
  }

  /** One table is sent at a time, and all that changes meanwhile goes in the next. */
  #send(): Promise<PortFailures> {
    this.#nextSending ??= this.#sending.then(() => {
      this.#nextSending = undefined;
      return this.#sendNow();
    });
    this.#sending = this.#nextSending.catch(() => {});
    return this.#nextSending;
  }

  async #sendNow(): Promise<PortFailures> {
    if (this.#isRecovering || this.#isClosed) return [];
    const { clusterDomain } = this.#options;
    const views = this.#options.listPods();
    // Inherited Services are for pods whose source this agent does not follow.
    if (!views.some(({ orphaned }) => orphaned)) this.#registry.dropInherited();
    const services = this.#registry.list();
    const hasNodePorts = services.some(({ service }) => listNodePorts(service).length > 0);
    const isNeeded = hasNodePorts || this.#sent?.hasNodePorts || this.#attaching > 0 || this.relay.list().length > 0;
    if (!isNeeded) return [];

    const members = views.flatMap(({ pod, status, dropped }): NetworkMember[] => {
      const address = this.#addresses.get(pod.metadata.uid) ?? status.podIP;
      return address && !dropped && !hasFinished(status) ? [{ pod, status, address }] : [];
    });
    const table = planRoutingTable({ clusterDomain, nameservers: this.#options.listNameservers(), services, members });
    const sent = { pid: await this.relay.start(), table: JSON.stringify(table), hasNodePorts };
    if (sent.pid === this.#sent?.pid && sent.table === this.#sent.table) return [];
    const failures = (await this.relay.query(table)) as PortFailures;
    // Sending it again tries those ports again.
    this.#sent = failures.length === 0 ? sent : { ...sent, table: '' };
    publishFile(this.#servicesFile, JSON.stringify(services));
    return failures;
  }

  #readServices(): RegisteredService[] {
    try {
      return JSON.parse(readIfPresent(this.#servicesFile) ?? '[]') as RegisteredService[];
    } catch (error) {
      this.#warn(`cannot read ${this.#servicesFile}`, error);
      return [];
    }
  }

  #warn(what: string, error: unknown): void {
    this.#options.log.warn(`the local network ${what}: ${errorMessage(error)}`);
  }
}

function listNodePorts({ spec }: Service): number[] {
  return (spec?.ports ?? []).flatMap(({ nodePort }) => nodePort || []);
}
