import { setMaxListeners } from 'node:events';
import { errorMessage } from '../../../errors/errors.js';
import { apiPath } from '../../../kube/paths.js';
import type { Node, Pod } from '../../../kube/types.js';
import { list } from '../../../kube/watch.js';
import { sleep } from '../../../time/timers.js';
import type { Deployer } from '../../deployer.js';
import { toCollection } from '../../kinds.js';
import { LABEL } from '../../labels.js';
import { watchChanges } from '../../watch-changes.js';
import type { Link } from '../context.js';
import type { Packet } from '../packet.js';
import { summariseNodes } from './nodes.js';
import { ObjectReporter, type ObjectReportOptions } from './objects.js';

export interface ReportOptions extends ObjectReportOptions {
  /** Those of the environments, at this moment. */
  namespaces(): string[];
  statusIntervalMs: number;
}

interface Round {
  stopper: AbortController;
  objects: ObjectReporter;
  namespaces: Map<string, AbortController>;
}

const NODES_INTERVAL_MS = 30_000;
const CERT_MANAGER_INTERVAL_MS = 60_000;

/** What the agent sends unasked. It lasts as long as one connection; the next begins with everything anew. */
export class Reports {
  readonly #link: Link;
  readonly #options: ReportOptions;
  #round: Round | undefined;
  #connection: AbortSignal | undefined;

  constructor(link: Link, options: ReportOptions) {
    this.#link = link;
    this.#options = options;
  }

  restart(connection: AbortSignal): void {
    const { cluster } = this.#link;
    if (!cluster || connection.aborted) return;
    this.#stop();
    if (connection !== this.#connection) connection.addEventListener('abort', () => this.#stop());
    this.#connection = connection;
    const stopper = createUnlimitedController();
    const { signal } = stopper;
    const objects = new ObjectReporter(this.#link, this.#options, signal);
    this.#round = { stopper, objects, namespaces: new Map() };
    this.update();
    void this.#requestStatusSyncs(signal);
    if (cluster.restricted) return;

    const { deployer } = cluster;
    const key = `cluster:${this.#link.clusterId}`;
    objects.followVolumes();
    this.#followNamespaces(deployer, key, signal);
    void this.#poll(NODES_INTERVAL_MS, { type: 'node_sync', key: 'inter:inter' }, () => listNodes(deployer), signal);
    void this.#poll(
      CERT_MANAGER_INTERVAL_MS,
      { type: 'cert_manager_status', key },
      () => fetchCertManagerStatus(deployer),
      signal,
    );
  }

  /** Takes up a change in the list of environments. */
  update(): void {
    if (!this.#round) return;
    const { objects, namespaces } = this.#round;
    const wanted = this.#options.namespaces();
    for (const [namespace, stopper] of namespaces) {
      if (wanted.includes(namespace)) continue;
      stopper.abort();
      namespaces.delete(namespace);
    }
    for (const namespace of wanted.filter((name) => !namespaces.has(name))) {
      const stopper = createUnlimitedController();
      namespaces.set(namespace, stopper);
      objects.followNamespace(namespace, stopper.signal);
    }
  }

  #stop(): void {
    this.#round?.stopper.abort();
    for (const stopper of this.#round?.namespaces.values() ?? []) stopper.abort();
    this.#round = undefined;
  }

  async #requestStatusSyncs(signal: AbortSignal): Promise<void> {
    for (;;) {
      await sleep(this.#options.statusIntervalMs, signal);
      if (signal.aborted) return;
      for (const namespace of this.#options.namespaces()) {
        this.#link.outbox.putReport({ type: 'resource_status_sync_event', key: `env:${namespace}` });
      }
    }
  }

  #followNamespaces(deployer: Deployer, key: string, signal: AbortSignal): void {
    const { outbox, log } = this.#link;
    const names = new Set<string>();
    let isListed = false;
    const send = (): void => {
      if (isListed) outbox.putReport({ type: 'namespace_info', key, payload: [...names].sort() });
    };
    void watchChanges(deployer, toCollection('Namespace'), {
      changed({ metadata: { name } }): void {
        if (names.has(name)) return;
        names.add(name);
        send();
      },
      deleted({ metadata: { name } }): void {
        names.delete(name);
        send();
      },
      listed(): void {
        isListed = true;
        send();
      },
      signal,
      log,
    });
  }

  async #poll(intervalMs: number, packet: Packet, look: () => Promise<unknown>, signal: AbortSignal): Promise<void> {
    const { outbox, log } = this.#link;
    for (let hasFailed = false; !signal.aborted; await sleep(intervalMs, signal)) {
      try {
        outbox.putReport({ ...packet, payload: await look() });
        hasFailed = false;
      } catch (error) {
        if (!hasFailed && !signal.aborted) log.warn(`cannot send ${packet.type}: ${errorMessage(error)}`);
        hasFailed = true;
      }
    }
  }
}

/** Every watch listens to its signal, which exceeds the count of listeners at which Node.js warns. */
function createUnlimitedController(): AbortController {
  const controller = new AbortController();
  setMaxListeners(0, controller.signal);
  return controller;
}

async function listNodes(deployer: Deployer): Promise<object[]> {
  const { client, signal } = deployer;
  const fieldSelector = 'status.phase!=Succeeded,status.phase!=Failed';
  const [nodes, pods] = await Promise.all([
    deployer.list<Node>(toCollection('Node')),
    list<Pod>(client, apiPath('v1', 'pods'), { fieldSelector, signal }),
  ]);
  return summariseNodes(nodes, pods.items);
}

async function fetchCertManagerStatus(deployer: Deployer): Promise<object> {
  const [pod] = await deployer.list<Pod>(toCollection('Pod'), `${LABEL.chart}=cert-manager,!job-name`);
  return {
    status: pod ? pod.status?.phase : 'deleted',
    chartVersion: pod?.metadata.labels?.[LABEL.chartVersion],
    namespace: pod?.metadata.namespace,
    releaseName: pod?.metadata.labels?.[LABEL.release],
  };
}
