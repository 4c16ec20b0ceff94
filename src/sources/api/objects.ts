import type { KubeClient } from '../../kube/client.js';
import { hasStatus } from '../../kube/errors.js';
import { apiPath, fieldIs } from '../../kube/paths.js';
import type { ConfigMap, KubeObject, PersistentVolume, Pod, Secret, Service } from '../../kube/types.js';
import { getEphemeralClaimName } from '../../pod-api/pod.js';
import type { PodObjects } from '../../pod-api/source.js';
import { retryUntilAuthorized } from './authorizer.js';
import type { ListSpec, Reader, SharedList, SharedLists } from './shared-list.js';

/** What all pods' views share. */
export interface Cluster {
  client: KubeClient;
  lists: SharedLists;
  /** Whether the node may read the service `default/kubernetes`. It turns false at the first refusal. */
  seesApiService: boolean;
}

interface Claim extends KubeObject {
  spec: { volumeName?: string };
  status?: { phase?: string };
}

/** Nearly every pod needs the services, so they stay at hand for the next one. */
const SERVICES_LINGER_MS = 30 * 60_000;

export class ApiPodObjects implements PodObjects {
  readonly #cluster: Cluster;
  readonly #pod: Pod;
  readonly #watcher: Reader;
  readonly #silentReader: Reader = {};
  readonly #joined = new Set<SharedList>();
  /** A claim stays bound, and a pod keeps its handler, so each is read once. */
  readonly #volumes = new Map<string, PersistentVolume>();
  readonly #handlers = new Map<string, string>();
  #closed = false;

  constructor(cluster: Cluster, pod: Pod, onChange: () => void) {
    this.#cluster = cluster;
    this.#pod = pod;
    this.#watcher = { onChange };
  }

  async configMap(name: string): Promise<ConfigMap | undefined> {
    return (await this.#read<ConfigMap>(this.#selectByName('configmaps', name), this.#watcher))[0];
  }

  async secret(name: string): Promise<Secret | undefined> {
    return (await this.#read<Secret>(this.#selectByName('secrets', name), this.#watcher))[0];
  }

  async services(): Promise<Service[]> {
    const { namespace } = this.#pod.metadata;
    const spec = { path: apiPath('v1', 'services', namespace), lingerMs: SERVICES_LINGER_MS };
    const own = this.#read<Service>(spec, this.#silentReader);
    return namespace === 'default' ? own : (await Promise.all([own, this.#readApiService()])).flat();
  }

  async claimedVolume(claimName: string): Promise<PersistentVolume | undefined> {
    if (this.#volumes.has(claimName)) return this.#volumes.get(claimName);
    const claim = await this.#find<Claim>(
      apiPath('v1', 'persistentvolumeclaims', this.#pod.metadata.namespace, claimName),
    );
    if (claim) this.#checkOwner(claim);
    if (claim?.status?.phase !== 'Bound' || !claim.spec.volumeName) return undefined;
    const volume = await this.#find<PersistentVolume>(
      apiPath('v1', 'persistentvolumes', undefined, claim.spec.volumeName),
    );
    // Anyone can name a volume in a claim. It is theirs only if the volume names that claim too.
    if (!volume || volume.spec?.claimRef?.uid !== claim.metadata.uid) return undefined;
    this.#volumes.set(claimName, volume);
    return volume;
  }

  async token(request: {
    audience?: string;
    expirationSeconds: number;
  }): Promise<{ token: string; expiresAt: number }> {
    const {
      metadata: { namespace, name, uid },
      spec: { serviceAccountName },
    } = this.#pod;
    const path = apiPath('v1', 'serviceaccounts', namespace, serviceAccountName || 'default', 'token');
    const spec = {
      audiences: request.audience ? [request.audience] : undefined,
      expirationSeconds: request.expirationSeconds,
      boundObjectRef: { apiVersion: 'v1', kind: 'Pod', name, uid },
    };
    type Granted = { status: { token: string; expirationTimestamp: string } };
    const { status } = await retryUntilAuthorized(() => this.#cluster.client.create<Granted>(path, { spec }));
    return { token: status.token, expiresAt: Date.parse(status.expirationTimestamp) };
  }

  async runtimeHandler(className: string): Promise<string | undefined> {
    if (!this.#handlers.has(className)) {
      const found = await this.#find<{ handler: string }>(
        apiPath('node.k8s.io/v1', 'runtimeclasses', undefined, className),
      );
      if (found) this.#handlers.set(className, found.handler);
    }
    return this.#handlers.get(className);
  }

  close(): void {
    this.#closed = true;
    for (const shared of this.#joined) {
      shared.leave(this.#watcher);
      shared.leave(this.#silentReader);
    }
    this.#joined.clear();
  }

  /** Anyone may have made a claim of an ephemeral volume's name first, and its data is not this pod's. */
  #checkOwner({ metadata }: Claim): void {
    const pod = this.#pod;
    const isEphemeral = pod.spec.volumes?.some(
      ({ name, ephemeral }) => ephemeral && getEphemeralClaimName(pod, name) === metadata.name,
    );
    if (!isEphemeral || metadata.ownerReferences?.some(({ controller, uid }) => controller && uid === pod.metadata.uid))
      return;
    throw new Error(
      `persistentvolumeclaim "${metadata.name}" was not created for this pod; delete it, or rename the pod`,
    );
  }

  async #readApiService(): Promise<Service[]> {
    if (!this.#cluster.seesApiService) return [];
    const spec = { ...this.#selectByName('services', 'kubernetes', 'default'), lingerMs: SERVICES_LINGER_MS };
    try {
      return await this.#read<Service>(spec, this.#silentReader);
    } catch (error) {
      if (!hasStatus(error, 403)) throw error;
      this.#cluster.seesApiService = false;
      this.#cluster.lists.open(spec).close();
      return [];
    }
  }

  /** A list of one name, unlike a GET, also gives a version to watch from when the object is missing. */
  #selectByName(resource: string, name: string, namespace = this.#pod.metadata.namespace): ListSpec {
    return { path: apiPath('v1', resource, namespace), fieldSelector: fieldIs('metadata.name', name) };
  }

  async #read<T extends KubeObject>(spec: ListSpec, reader: Reader): Promise<T[]> {
    if (this.#closed) throw new Error(`pod ${this.#pod.metadata.name} has ended`);
    const shared = this.#cluster.lists.open(spec);
    this.#joined.add(shared);
    return (await shared.read(reader)) as T[];
  }

  #find<T>(path: string): Promise<T | undefined> {
    return retryUntilAuthorized(() => this.#cluster.client.find<T>(path));
  }
}
