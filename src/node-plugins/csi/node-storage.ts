// What the control plane's storage controllers read of a node: its CSINode, and parts of its Node.
import { errorMessage } from '../../errors/errors.js';
import { tryParseJson } from '../../host/json.js';
import type { KubeClient } from '../../kube/client.js';
import { sameContent } from '../../kube/compare.js';
import { hasStatus } from '../../kube/errors.js';
import { apiPath } from '../../kube/paths.js';
import type { KubeObject, Node } from '../../kube/types.js';
import { Semaphore } from '../../time/semaphore.js';
import type { NodePluginsOptions } from '../contract.js';

export interface DriverInfo {
  nodeId: string;
  maxVolumes?: number;
  topology: Record<string, string>;
}

interface DriverEntry {
  name: string;
  nodeID: string;
  topologyKeys?: string[] | null;
  allocatable?: { count?: number };
}

interface CsiNode extends KubeObject {
  spec: { drivers?: DriverEntry[] | null };
}

/** Without it, the attach-detach controller leaves the node alone. */
const MANAGED_ANNOTATION = 'volumes.kubernetes.io/controller-managed-attach-detach';
const NODE_IDS_ANNOTATION = 'csi.volume.kubernetes.io/nodeid';

export const UNIQUE_NAME_PREFIX = 'kubernetes.io/csi/';

/** Keeps the node's drivers and `volumesInUse` up to date in the API server, also if the Node is deleted and made again. */
export class NodeStorage {
  readonly #options: NodePluginsOptions;
  readonly #listUsed: () => Set<string>;
  readonly #signal: AbortSignal;
  readonly #path: string;
  readonly #writing = new Semaphore(1);
  /** Undefined stands for a driver that has gone. */
  readonly #drivers = new Map<string, DriverInfo | undefined>();
  #inUse = new Set<string>();
  /** The UID of the Node that was last brought up to date; undefined while something has yet to be written. */
  #writtenTo: string | undefined;
  #lastFault: string | undefined;

  /** `listUsed` gives the unique names of the volumes that are mounted, or are about to be. */
  constructor(options: NodePluginsOptions, listUsed: () => Set<string>, signal: AbortSignal) {
    const { node } = options;
    this.#options = options;
    this.#listUsed = listUsed;
    this.#signal = signal;
    this.#path = apiPath('v1', 'nodes', undefined, node.name);
    const stopListening = node.onMeasured(() => {
      if (node.registered && node.registered.metadata.uid !== this.#writtenTo && this.#writing.idle) this.update();
    });
    signal.addEventListener('abort', stopListening);
  }

  /** Resolves once the Node is registered. */
  async connect(): Promise<KubeClient> {
    if (!this.#options.connect) throw new Error('CSI needs a control plane, and this node has none');
    return this.#options.connect(this.#signal);
  }

  /** Fails if the API server turns the driver down. The others are not affected. */
  addDriver(name: string, info: DriverInfo): Promise<void> {
    return this.#write(async (client) => {
      await this.#writeDriver(client, name, info);
      this.#drivers.set(name, info);
    });
  }

  removeDriver(name: string): void {
    if (!this.#drivers.has(name)) return;
    this.#drivers.set(name, undefined);
    this.update();
  }

  /** Once this resolves, the controller does not detach the volume. Gives the Node as it is then. */
  markInUse(uniqueName: string): Promise<Node> {
    return this.#write((client) => {
      this.#inUse.add(uniqueName);
      return this.#writeVolumes(client);
    });
  }

  /** Writes what has changed, in the background. A failure is tried again. */
  update(): void {
    this.#write(async (client) => {
      this.#writtenTo = undefined;
      const { metadata } = await this.#writeVolumes(client);
      for (const [name, info] of this.#drivers) await this.#writeDriver(client, name, info);
      this.#writtenTo = metadata.uid;
      this.#lastFault = undefined;
    }).catch((error: unknown) => {
      const fault = `cannot report the node's CSI drivers and volumes: ${errorMessage(error)}`;
      if (fault !== this.#lastFault && !this.#signal.aborted) this.#options.log.warn(`${fault}; it is tried again`);
      this.#lastFault = fault;
    });
  }

  async #write<T>(work: (client: KubeClient) => Promise<T>): Promise<T> {
    const client = await this.connect();
    return this.#writing.take(() => {
      this.#signal.throwIfAborted();
      // The controller changes a CSINode's owner and a Node's volumes too.
      return work(client).catch((error: unknown) => {
        if (hasStatus(error, 409)) return work(client);
        throw error;
      });
    });
  }

  /** A volume that an earlier agent or kubelet marked stays marked for as long as it is used. */
  async #writeVolumes(client: KubeClient): Promise<Node> {
    const node = await client.get<Node>(this.#path);
    const stored = node.status?.volumesInUse ?? [];
    const used = this.#listUsed();
    const isKept = (name: string): boolean => used.has(name) || !name.startsWith(UNIQUE_NAME_PREFIX);
    this.#inUse = new Set([...stored, ...this.#inUse].filter(isKept));
    if (sameContent([...this.#inUse], stored)) return node;
    return client.patch<Node>(`${this.#path}/status`, 'merge', { status: { volumesInUse: [...this.#inUse] } });
  }

  async #writeDriver(client: KubeClient, name: string, info: DriverInfo | undefined): Promise<void> {
    const { metadata } = await client.get<Node>(this.#path);
    const { labels = {}, annotations = {} } = metadata;
    const topology = info?.topology ?? {};
    for (const [key, value] of Object.entries(topology)) {
      if ((labels[key] ?? value) !== value)
        throw new Error(`CSI driver ${name} says that ${key} is "${value}", but the Node's label is "${labels[key]}"`);
    }
    const nodeIds = JSON.stringify({ ...tryParseJson<object>(annotations[NODE_IDS_ANNOTATION]), [name]: info?.nodeId });
    const own = { [MANAGED_ANNOTATION]: 'true', [NODE_IDS_ANNOTATION]: nodeIds };
    if (!contains(annotations, own) || !contains(labels, topology))
      await client.patch(this.#path, 'merge', { metadata: { annotations: own, labels: topology } });

    const entry = info && {
      name,
      nodeID: info.nodeId,
      topologyKeys: Object.keys(topology).sort(),
      allocatable: info.maxVolumes ? { count: info.maxVolumes } : undefined,
    };
    await writeCsiNode(client, metadata, name, entry);
  }
}

/** Makes `entry` the CSINode's entry for a driver, or removes that. */
async function writeCsiNode(
  client: KubeClient,
  { name, uid }: Node['metadata'],
  driver: string,
  entry: DriverEntry | undefined,
): Promise<void> {
  const collection = apiPath('storage.k8s.io/v1', 'csinodes');
  const path = apiPath('storage.k8s.io/v1', 'csinodes', undefined, name);
  const ownerReferences = [{ apiVersion: 'v1', kind: 'Node', name, uid }];
  let stored =
    (await client.find<CsiNode>(path)) ??
    (await client.create<CsiNode>(collection, { metadata: { name, ownerReferences }, spec: { drivers: [] } }));
  const write = async (drivers: DriverEntry[]): Promise<void> => {
    stored = await client.update(path, { metadata: { ...stored.metadata, ownerReferences }, spec: { drivers } });
  };

  const present = stored.spec.drivers?.find((each) => each.name === driver);
  const others = stored.spec.drivers?.filter((each) => each !== present) ?? [];
  const isOwned = stored.metadata.ownerReferences?.some((owner) => owner.uid === uid);
  if (isOwned && sameContent(present && { ...present, topologyKeys: present.topologyKeys?.toSorted() }, entry)) return;
  // An entry cannot be changed, only replaced.
  if (present) await write(others);
  if (entry) await write([...others, entry]);
}

function contains(map: Record<string, string>, part: Record<string, string>): boolean {
  return Object.entries(part).every(([key, value]) => map[key] === value);
}
