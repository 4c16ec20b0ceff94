import type { Logger } from 'pino';
import { errorMessage } from '../../errors/errors.js';
import type { KubeClient } from '../../kube/client.js';
import { EventRecorder } from '../../kube/events.js';
import { apiPath, fieldIs } from '../../kube/paths.js';
import type { Pod, PodStatus } from '../../kube/types.js';
import { listAndWatch, type WatchListener } from '../../kube/watch.js';
import type { PodEvent, PodListener, PodObjects, PodSource } from '../../pod-api/source.js';
import { isMirrorPod } from './mirror-pod.js';
import { ApiPodObjects, type Cluster } from './objects.js';
import { SharedLists } from './shared-list.js';
import { StatusWriter, WRITES_AT_ONCE } from './status-writer.js';

export interface ApiSourceOptions {
  client: KubeClient;
  nodeName: string;
  /** Serves only this namespace's pods. */
  namespace?: string;
  /** The credential has no rights outside `namespace`, so nothing there is asked for unless a pod's spec names it. */
  namespaceRightsOnly?: boolean;
  /** Shown as the source of events; `kubelet` unless given. */
  eventComponent?: string;
  log: Logger;
}

/** How long statuses and events that are still waiting may delay the agent's exit. */
const FLUSH_ON_EXIT_MS = 500;

/** The pods that an API server has bound to this node. */
export class ApiSource implements PodSource {
  readonly name = 'api';
  /** Resolves once the listener has had the first complete list and changes arrive, so there is no `problem`. */
  readonly listed: Promise<void>;
  readonly #options: ApiSourceOptions;
  readonly #cluster: Cluster;
  readonly #statuses: StatusWriter;
  readonly #events: EventRecorder;
  readonly #mirrorPods = new Map<string, Pod>();
  #mirrorListener: PodListener | undefined;
  #onListed = (): void => {};
  #problem: string | undefined;

  constructor(options: ApiSourceOptions) {
    const { nodeName, log } = options;
    // Reads share the statuses' connections, so the one that a pod's start has just used is warm for its status.
    const client = options.client.lane({ connections: 2 * WRITES_AT_ONCE, timeoutMs: 15_000 });
    this.#options = options;
    this.#cluster = { client, lists: new SharedLists(client, log), seesApiService: !options.namespaceRightsOnly };
    this.#statuses = new StatusWriter(client, log);
    this.#events = new EventRecorder({ client, nodeName, component: options.eventComponent, log });
    this.listed = new Promise((resolve) => {
      this.#onListed = resolve;
    });
  }

  /** Tells `listener` of this node's pods, through any outage, until `signal` aborts. Then the source is closed. */
  async follow(listener: PodListener, signal: AbortSignal): Promise<void> {
    const { namespace, nodeName } = this.#options;
    const options = { fieldSelector: fieldIs('spec.nodeName', nodeName), signal };
    await listAndWatch(this.#cluster.client, apiPath('v1', 'pods', namespace), this.#relayTo(listener), options);
    this.#cluster.lists.close();
    await Promise.all([this.#statuses.close(FLUSH_ON_EXIT_MS), this.#events.close(FLUSH_ON_EXIT_MS)]);
  }

  /** Why changes to pods do not arrive at this moment. A watch that has fallen silent shows within a minute. */
  problem(): string | undefined {
    return this.#problem;
  }

  get hasMirrorPods(): boolean {
    return this.#mirrorPods.size > 0;
  }

  /** Tells one listener of this node's mirror pods, which are never run, until the returned function is called. */
  followMirrorPods(listener: PodListener): () => void {
    this.#mirrorListener = listener;
    listener.replace([...this.#mirrorPods.values()]);
    return () => (this.#mirrorListener = undefined);
  }

  openObjects(pod: Pod, onChange: () => void): PodObjects {
    return new ApiPodObjects(this.#cluster, pod, onChange);
  }

  report(pod: Pod, status: PodStatus): void {
    this.#events.holdBack();
    this.#statuses.report(pod.metadata.uid, status);
  }

  finishDeletion(pod: Pod): void {
    this.#statuses.finishDeletion(pod.metadata.uid);
  }

  record(pod: Pod, event: PodEvent): void {
    const { namespace, name, uid } = pod.metadata;
    const fieldPath = event.container && `spec.${findContainerList(pod, event.container)}{${event.container}}`;
    this.#events.record({ apiVersion: 'v1', kind: 'Pod', namespace, name, uid, fieldPath }, event);
    if (!this.#statuses.has(uid)) this.#events.forget(uid);
  }

  #relayTo(listener: PodListener): WatchListener<Pod> {
    const { log } = this.#options;
    return {
      replace: (all) => {
        this.#mirrorPods.clear();
        for (const pod of all.filter(isMirrorPod)) this.#mirrorPods.set(pod.metadata.uid, pod);
        this.#mirrorListener?.replace([...this.#mirrorPods.values()]);
        const pods = all.filter((pod) => !isMirrorPod(pod));
        this.#statuses.replace(pods);
        this.#events.forgetUnless((uid) => this.#statuses.has(uid));
        listener.replace(pods);
      },
      put: (pod) => {
        if (isMirrorPod(pod)) {
          this.#mirrorPods.set(pod.metadata.uid, pod);
          return this.#mirrorListener?.put(pod);
        }
        this.#events.holdBack();
        this.#statuses.observe(pod);
        listener.put(pod);
      },
      drop: ({ metadata: { uid } }) => {
        if (this.#mirrorPods.delete(uid)) return this.#mirrorListener?.drop(uid);
        this.#statuses.forget(uid);
        this.#events.forget(uid);
        listener.drop(uid);
      },
      connected: () => {
        if (this.#problem) log.info('the API server answers again');
        this.#problem = undefined;
        this.#onListed();
      },
      failed: (error) => {
        const problem = `cannot follow this node's pods: ${errorMessage(error)}`;
        if (problem !== this.#problem) log.warn(`${problem}; pods go on running, and it is tried again`);
        this.#problem = problem;
      },
    };
  }
}

function findContainerList({ spec }: Pod, container: string): string {
  const lists = ['initContainers', 'ephemeralContainers'] as const;
  return lists.find((list) => spec[list]?.some(({ name }) => name === container)) ?? 'containers';
}
