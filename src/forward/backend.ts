import { text } from 'node:stream/consumers';
import { deleteIfPresent } from '../kube/apply.js';
import type { KubeClient } from '../kube/client.js';
import { hasStatus, KubeError } from '../kube/errors.js';
import { apiPath, fieldIs } from '../kube/paths.js';
import type { KubeObject, Pod } from '../kube/types.js';
import { list } from '../kube/watch.js';
import { withTimeout } from '../time/timers.js';
import type { Bundle } from './draft.js';
import { getPodUid, isPredecessor, toLabelSelector } from './marks.js';
import type { Marks } from './options.js';

export const COPIED = ['configmaps', 'secrets'] as const;
export type Resource = 'pods' | (typeof COPIED)[number];

const REPLAY_TIMEOUT_MS = 15_000;

/** One namespace of the other cluster. Objects are matched by their pod's UID and deleted by their own, never by name. */
export class Backend {
  readonly client: KubeClient;
  readonly namespace: string;
  readonly marks: Marks;
  readonly #signal: AbortSignal;

  constructor({ client, namespace, marks }: Pick<Backend, 'client' | 'namespace' | 'marks'>, signal: AbortSignal) {
    this.client = client;
    this.namespace = namespace;
    this.marks = marks;
    this.#signal = signal;
  }

  path(resource: Resource, ...names: string[]): string {
    return apiPath('v1', resource, this.namespace, ...names);
  }

  /** The owner's objects that have these labels too. */
  async list(resource: Resource, labels: Record<string, string> = {}): Promise<KubeObject[]> {
    const labelSelector = toLabelSelector({ ...this.marks.owner, ...labels });
    return (await list(this.client, this.path(resource), { labelSelector, signal: this.#signal })).items;
  }

  /** Asks the server, not a watch, for a pod's backing pod. */
  async find(name: string, podUid: string): Promise<Pod | undefined> {
    const found = await this.#read<Pod>('pods', name);
    return found && getPodUid(found, this.marks) === podUid ? found : undefined;
  }

  /**
   * Can be repeated after any failure: what an earlier try made is adopted. `beforePod` is called just before the pod
   * is sent, with a version from which {@link wasCreatedSince} can tell what became of that.
   */
  async create(bundle: Bundle, beforePod: (resourceVersion: string) => void): Promise<Pod> {
    const named = { fieldSelector: fieldIs('metadata.name', bundle.pod.metadata.name), signal: this.#signal };
    const { items, resourceVersion } = await list<Pod>(this.client, this.path('pods'), named);
    const [found] = items;
    if (found && getPodUid(found, this.marks) === getPodUid(bundle.pod, this.marks)) return found;
    if (found) {
      await this.#displace('pods', found, bundle.pod);
      throw new Error(`an earlier pod named ${this.describe(found)} is still stopping`);
    }
    await Promise.all(COPIED.flatMap((resource) => bundle[resource].map((copy) => this.#createCopy(resource, copy))));
    beforePod(resourceVersion);
    return this.client.create<Pod>(this.path('pods'), bundle.pod, { signal: this.#signal });
  }

  /** Replays the server's history, which shows a backing pod even if it is gone. That history lasts only minutes. */
  async wasCreatedSince(name: string, podUid: string, resourceVersion: string): Promise<'yes' | 'no' | 'unknown'> {
    const query = { watch: true, fieldSelector: fieldIs('metadata.name', name), resourceVersion, timeoutSeconds: 1 };
    try {
      const history = await withTimeout(REPLAY_TIMEOUT_MS, this.#signal, async (signal) =>
        text(await this.client.stream(this.path('pods'), { query, signal })),
      );
      for (const line of history.split('\n').filter(Boolean)) {
        const { type, object } = JSON.parse(line);
        if (type === 'ERROR') throw new KubeError(`watch ${this.path('pods')}`, object);
        if (getPodUid(object, this.marks) === podUid) return 'yes';
      }
      return 'no';
    } catch (error) {
      if (hasStatus(error, 410)) return 'unknown';
      throw error;
    }
  }

  delete(resource: Resource, { metadata: { name, uid } }: KubeObject, gracePeriodSeconds?: number): Promise<void> {
    const options = { gracePeriodSeconds, preconditions: { uid } };
    return deleteIfPresent(this.client, this.path(resource, name), options, { signal: this.#signal });
  }

  async deleteCopies(podUid: string): Promise<void> {
    for (const resource of COPIED) {
      const copies = await this.list(resource, { [this.marks.podUidLabel]: podUid });
      await Promise.all(copies.map((copy) => this.delete(resource, copy)));
    }
  }

  describe({ metadata }: KubeObject): string {
    return `${this.namespace}/${metadata.name}`;
  }

  #read<T extends KubeObject>(resource: Resource, name: string): Promise<T | undefined> {
    return this.client.find<T>(this.path(resource, name), { signal: this.#signal });
  }

  async #createCopy(resource: Resource, copy: KubeObject): Promise<void> {
    const create = (): Promise<unknown> => this.client.create(this.path(resource), copy, { signal: this.#signal });
    try {
      await create();
    } catch (error) {
      if (!hasStatus(error, 409)) throw error;
      const found = await this.#read(resource, copy.metadata.name);
      if (found) await this.#displace(resource, found, copy);
      await create();
    }
  }

  async #displace(resource: Resource, found: KubeObject, wanted: KubeObject): Promise<void> {
    if (!isPredecessor(found, wanted, this.marks)) {
      throw new Error(
        `${resource.slice(0, -1)} ${this.describe(found)} exists and was not made for this pod; remove it`,
      );
    }
    if (!found.metadata.deletionTimestamp) await this.delete(resource, found);
  }
}
