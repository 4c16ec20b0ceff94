import { errorMessage } from '../errors/errors.js';
import { createNamed } from '../kube/apply.js';
import type { KubeClient } from '../kube/client.js';
import { isNewer, sameContent } from '../kube/compare.js';
import { hasStatus } from '../kube/errors.js';
import { apiPath, fieldIs } from '../kube/paths.js';
import type { Node } from '../kube/types.js';
import { listAndWatch, type WatchListener } from '../kube/watch.js';
import { DEVICES_ANNOTATION, type LocalNode } from './local-node.js';
import { NodeNameRefusedError } from './name-refused.js';
import type { Condition } from './profile.js';
import { generateNodeStatus, isReported, listChangedConditions, type Report } from './status.js';

/** An unchanged status is still sent this often, as kubelet does, for tools that read its heartbeat times. */
const HEARTBEAT_MS = 5 * 60_000;

/** This node's object in the API server, as last seen, and the writes that the agent makes to it. */
export class NodeObject {
  readonly #client: KubeClient;
  readonly #node: LocalNode;
  readonly #path: string;
  #stored: Node | undefined;
  #isWatched = false;
  #readAt = Number.NEGATIVE_INFINITY;
  #reportedAt = Number.NEGATIVE_INFINITY;
  /** The last report that needed no write, and the Node that it was compared with. */
  #compared: { own: Report; stored: Node | undefined } | undefined;

  constructor(client: KubeClient, node: LocalNode) {
    this.#client = client;
    this.#node = node;
    this.#path = apiPath('v1', 'nodes', undefined, node.name);
  }

  get stored(): Node | undefined {
    return this.#stored;
  }

  /** Makes the next `readIfOlder` ask the API server, even while the Node is watched. */
  invalidate(): void {
    this.#readAt = Number.NEGATIVE_INFINITY;
  }

  async readIfOlder(maxAgeMs: number, signal: AbortSignal): Promise<void> {
    const ageMs = performance.now() - this.#readAt;
    if (this.#isWatched ? Number.isFinite(ageMs) : ageMs < maxAgeMs) return;
    this.#observe(await this.#client.find<Node>(this.#path, { signal }));
    this.#readAt = performance.now();
  }

  /** Follows others' changes until `signal` aborts. For a credential that may not watch, reading will do. */
  watch(onChange: () => void, signal: AbortSignal): Promise<void> {
    const replace = ([stored]: Node[]): void => {
      this.#observe(stored);
      onChange();
    };
    const listener: WatchListener<Node> = {
      replace,
      put: (stored) => this.#advance(stored) && onChange(),
      drop: ({ metadata }) => metadata.uid === this.#stored?.metadata.uid && replace([]),
      connected: () => (this.#isWatched = true),
      failed: () => (this.#isWatched = false),
      givesUpOn: (error) => hasStatus(error, 403),
    };
    const options = { fieldSelector: fieldIs('metadata.name', this.#node.name), periodSeconds: 300, signal };
    return listAndWatch(this.#client, apiPath('v1', 'nodes'), listener, options);
  }

  /** The merge patch with which this agent takes over an existing Node. Fails with {@link NodeNameRefusedError} if it may not. */
  buildTakeoverPatch(): object | undefined {
    if (!this.#stored) return undefined;
    const { profile } = this.#node;
    const labels = this.#stored.metadata.labels ?? {};
    const changed = Object.entries(profile.labels).filter(([key, value]) => labels[key] !== value);
    try {
      const patch: { metadata?: { labels?: object } } | undefined = profile.takeOver?.(this.#stored);
      if (changed.length === 0) return patch;
      return {
        ...patch,
        metadata: { ...patch?.metadata, labels: { ...patch?.metadata?.labels, ...Object.fromEntries(changed) } },
      };
    } catch (error) {
      throw new NodeNameRefusedError(errorMessage(error), { cause: error });
    }
  }

  async patch(patch: object, signal: AbortSignal): Promise<void> {
    this.#advance(await this.#client.patch<Node>(this.#path, 'merge', patch, { signal }));
  }

  /** Creates the Node, or writes its status if that is due. Gives the conditions whose status it changed. */
  async report(own: Report, signal: AbortSignal): Promise<Condition[]> {
    const { name, profile, devices } = this.#node;
    const stored = this.#stored;
    const isFresh = performance.now() - this.#reportedAt < HEARTBEAT_MS;
    if (isFresh && this.#compared?.stored === stored && sameContent(own, this.#compared?.own)) return [];
    const added = stored && this.#node.listAddedResources(stored);
    const report = { ...own, capacity: { ...added, ...own.capacity }, allocatable: { ...added, ...own.allocatable } };
    const before = stored?.status ?? {};
    if (isFresh && isReported(before, report)) {
      this.#compared = { own, stored };
      return [];
    }

    const status = generateNodeStatus(before, report);
    const offered = Object.keys(devices).join(',') || (stored?.metadata.annotations?.[DEVICES_ANNOTATION] && null);

    if (stored) {
      const patch = { metadata: { annotations: { [DEVICES_ANNOTATION]: offered } }, status };
      this.#advance(await this.#client.patch<Node>(`${this.#path}/status`, 'strategic', patch, { signal }));
    } else {
      const created = {
        apiVersion: 'v1',
        kind: 'Node',
        metadata: {
          name,
          labels: profile.labels,
          annotations: { ...profile.annotations, ...(offered && { [DEVICES_ANNOTATION]: offered }) },
        },
        spec: { taints: profile.taints, providerID: profile.providerId },
        status,
      };
      this.#observe(await createNamed<Node>(this.#client, created, { signal }));
    }
    this.#reportedAt = performance.now();
    return listChangedConditions(before, report);
  }

  async delete(signal: AbortSignal): Promise<void> {
    await this.#client.delete(this.#path, { preconditions: { uid: this.#stored?.metadata.uid } }, { signal });
  }

  /** Undefined says that it has been deleted. */
  #observe(stored: Node | undefined): void {
    this.#stored = stored;
    if (stored) this.#node.observe(stored);
  }

  /** Keeps `stored` unless a newer version is known. */
  #advance(stored: Node): boolean {
    if (!isNewer(stored, this.#stored)) return false;
    this.#observe(stored);
    return true;
  }
}
