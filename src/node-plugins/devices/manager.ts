import type { Socket } from 'node:net';
import { join } from 'node:path';
import { errorMessage } from '../../errors/errors.js';
import { isPathBeneath } from '../../host/beneath.js';
import { sameContent } from '../../kube/compare.js';
import type { Container, Pod } from '../../kube/types.js';
import { isSidecar } from '../../pod-api/pod.js';
import { countUnits } from '../../pod-api/resources.js';
import type { OnStep } from '../../time/long-call.js';
import { KeyedLock } from '../../time/semaphore.js';
import type { NodePluginsOptions, PluginHandler, PluginInfo } from '../contract.js';
import { getCheckpointPath } from '../folders.js';
import { type Allocation, readCheckpoint, writeCheckpoint } from './checkpoint.js';
import { type DeviceGrant, mergeAllocations } from './grant.js';
import type { ContainerAllocation, DevicePlugin } from './plugin.js';

const API_VERSION = 'v1beta1';

/** How long the devices of a plugin that has gone count as capacity, as under kubelet. */
const GRACE_MS = 5 * 60_000;

const DNS_LABEL = '[a-z\\d](?:[-a-z\\d]*[a-z\\d])?';
const RESOURCE_NAME = new RegExp(`^${DNS_LABEL}(?:\\.${DNS_LABEL})*/[A-Za-z\\d](?:[-\\w.]{0,61}[A-Za-z\\d])?$`);

/** An extended resource whose devices a plugin provides. */
class PluginResource {
  /** As last listed. They still count as capacity for a while after their plugin has gone. */
  ids: string[];
  /** Whether its last plugin prepares devices before each start; undefined if this agent has seen none. */
  needsPreStart: boolean | undefined;
  /** During an upgrade there may be two. The last is the newest. */
  readonly plugins: DevicePlugin[] = [];
  expiry: NodeJS.Timeout | undefined;

  constructor(ids: string[] = []) {
    this.ids = ids;
  }

  /** The newest plugin that has listed its devices. */
  get plugin(): DevicePlugin | undefined {
    return this.plugins.findLast(({ devices }) => devices);
  }

  listHealthy(): string[] {
    return [...(this.plugin?.devices ?? [])].flatMap(([id, isHealthy]) => (isHealthy ? id : []));
  }
}

/**
 * Offers device plugins' devices as the node's resources, and allocates them to containers. An allocation is on disk
 * before its container is made, and lasts for as long as its pod has a sandbox or a container.
 */
export class DeviceManager implements PluginHandler {
  readonly #options: NodePluginsOptions;
  readonly #signal: AbortSignal;
  readonly #resources = new Map<string, PluginResource>();
  /** By resource, so that a plugin that hangs holds up no other's pods. */
  readonly #lock = new KeyedLock();
  #allocations: Allocation[];
  #serve: ((socket: Socket) => void) | undefined;
  #advertised: string | undefined;

  constructor(options: NodePluginsOptions, signal: AbortSignal) {
    const path = getCheckpointPath(options.folders);
    const checkpoint = readCheckpoint(path);
    if (!checkpoint)
      options.log.warn(`${path} is damaged; restart the pods that hold devices, or others may get them too`);
    this.#options = options;
    this.#signal = signal;
    this.#allocations = checkpoint?.allocations ?? [];
    for (const [name, listed] of checkpoint?.devices ?? []) {
      if (this.#findNameFault(name)) continue;
      const held = this.#allocations.flatMap(({ resource, ids }) => (resource === name ? ids : []));
      const resource = new PluginResource([...new Set([...listed, ...held])]);
      this.#resources.set(name, resource);
      this.#expireLater(resource);
    }
    this.#advertise();
  }

  /** Takes a connection to kubelet.sock. */
  async accept(socket: Socket): Promise<void> {
    const { folders, log } = this.#options;
    const { serveRegistration } = await import('./plugin.js');
    this.#signal.throwIfAborted();
    this.#serve ??= serveRegistration(async ({ resourceName: name, endpoint, version }) => {
      try {
        if (!endpoint || !isPathBeneath(endpoint)) throw new Error(`its socket must be in ${folders.devicePlugins}`);
        await this.register({ name, socket: join(folders.devicePlugins, endpoint), versions: [version] }, this.#signal);
      } catch (error) {
        log.warn(`cannot register a device plugin: ${errorMessage(error)}`);
        throw error;
      }
    }, this.#signal);
    this.#serve(socket);
  }

  async register({ name, socket, versions }: PluginInfo, signal: AbortSignal): Promise<{ ended: Promise<void> }> {
    const fault = this.#findNameFault(name);
    if (fault) throw new Error(`the resource name ${JSON.stringify(name.slice(0, 320))} ${fault}`);
    if (!versions.includes(API_VERSION)) throw new Error(`the plugin of ${name} does not offer version ${API_VERSION}`);

    const { DevicePlugin } = await import('./plugin.js');
    signal.throwIfAborted();
    const plugin = new DevicePlugin(name, socket);
    const stop = (): void => plugin.close();
    const close = (): void => {
      signal.removeEventListener('abort', stop);
      stop();
    };
    signal.addEventListener('abort', stop);
    await plugin.connect().catch((error: unknown) => {
      close();
      throw error;
    });
    return { ended: this.#follow(name, plugin).finally(close) };
  }

  isRequestedBy(container: Container): boolean {
    return [...this.#resources.keys()].some((name) => countUnits(container, name) > 0);
  }

  /** Allocates a container's devices unless it holds them already, and has them prepared for one start. */
  async prepare(pod: Pod, container: Container, onStep: OnStep): Promise<DeviceGrant> {
    const { decodeAllocation } = await import('./plugin.js');
    const prepared: ContainerAllocation[] = [];
    for (const [name, resource] of this.#resources) {
      if (countUnits(container, name) === 0) continue;
      const find = (): Allocation | undefined =>
        this.#listHeld(pod, name).find((held) => held.container === container.name);
      onStep(`the device plugin of ${name} to allocate devices`);
      const { ids, response } =
        find() ?? (await this.#lock.hold(name, async () => find() ?? this.#allocate(pod, container, name, resource)));
      // A plugin that this agent has not seen yet may be one that must prepare them.
      if (resource.needsPreStart !== false) {
        onStep(`the device plugin of ${name} to answer PreStartContainer`);
        await requirePlugin(name, resource).preStart(ids);
      }
      prepared.push(decodeAllocation(response));
    }
    return mergeAllocations(prepared);
  }

  async #allocate(pod: Pod, container: Container, name: string, resource: PluginResource): Promise<Allocation> {
    const plugin = requirePlugin(name, resource);
    await this.#reclaim(name);
    const count = countUnits(container, name);
    const taken = new Set(this.#allocations.flatMap((held) => (held.resource === name ? held.ids : [])));
    const free = new Set(resource.listHealthy().filter((id) => !taken.has(id)));
    const reused = listReusable(pod, this.#listHeld(pod, name)).slice(0, count);
    if (reused.length + free.size < count) {
      throw new Error(
        `the container needs ${count} of ${name}, and ${reused.length + free.size} are healthy and free; ` +
          "see the device plugin's log",
      );
    }

    const mayChoose = plugin.options.getPreferredAllocationAvailable && reused.length < count;
    const preferred = mayChoose ? await plugin.getPreferred([...reused, ...free], reused, count) : [];
    const ids = [...new Set([...reused, ...preferred.filter((id) => free.has(id)), ...free])].slice(0, count);
    const response = await plugin.allocate(ids);
    const allocation = { podUid: pod.metadata.uid, container: container.name, resource: name, ids, response };
    this.#save([...this.#allocations, allocation]);
    return allocation;
  }

  /** Takes back a resource's devices from the pods that have ended, under this agent or before it. */
  async #reclaim(name: string): Promise<void> {
    const { runtime } = this.#options;
    const [sandboxes, containers] = await Promise.all([runtime.listSandboxes(), runtime.listContainers()]);
    const active = new Set([
      ...sandboxes.flatMap(({ ready, pod }) => (ready ? pod.uid : [])),
      ...containers.flatMap(({ state, podUid }) => (state.is === 'exited' ? [] : podUid)),
    ]);
    this.#allocations = this.#allocations.filter(({ resource, podUid }) => resource !== name || active.has(podUid));
  }

  #listHeld({ metadata }: Pod, name: string): Allocation[] {
    return this.#allocations.filter(({ podUid, resource }) => podUid === metadata.uid && resource === name);
  }

  async #follow(name: string, plugin: DevicePlugin): Promise<void> {
    const { log } = this.#options;
    const resource = this.#resources.get(name) ?? new PluginResource();
    this.#resources.set(name, resource);
    for (const earlier of resource.plugins) if (earlier.socket === plugin.socket) earlier.close();
    resource.plugins.push(plugin);
    log.info(`the device plugin of ${name} has registered`);

    const cause = await plugin.watch(() => this.#update(resource));
    resource.plugins.splice(resource.plugins.indexOf(plugin), 1);
    if (this.#signal.aborted) return;
    if (resource.plugins.length === 0) log.warn(`the device plugin of ${name} has gone away: ${cause}`);
    this.#update(resource);
  }

  #update(resource: PluginResource): void {
    const { plugin } = resource;
    if (plugin) {
      clearTimeout(resource.expiry);
      resource.expiry = undefined;
      resource.needsPreStart = plugin.options.preStartRequired;
      this.#setIds(resource, [...(plugin.devices?.keys() ?? [])]);
    } else {
      this.#expireLater(resource);
    }
    this.#advertise();
  }

  #expireLater(resource: PluginResource): void {
    resource.expiry ??= setTimeout(() => {
      if (this.#signal.aborted) return;
      this.#setIds(resource, []);
      this.#advertise();
    }, GRACE_MS).unref();
  }

  #setIds(resource: PluginResource, ids: string[]): void {
    if (sameContent(ids.sort(), resource.ids)) return;
    resource.ids = ids;
    try {
      this.#save(this.#allocations);
    } catch (error) {
      this.#options.log.warn(`cannot record the node's devices: ${errorMessage(error)}`);
    }
  }

  #save(allocations: Allocation[]): void {
    this.#signal.throwIfAborted();
    const devices = new Map([...this.#resources].map(([name, { ids }]) => [name, ids]));
    writeCheckpoint(getCheckpointPath(this.#options.folders), { allocations, devices });
    this.#allocations = allocations;
  }

  #advertise(): void {
    const count = (list: (resource: PluginResource) => string[]): Record<string, number> =>
      Object.fromEntries([...this.#resources].map(([name, resource]) => [name, list(resource).length]));
    const resources = { capacity: count(({ ids }) => ids), allocatable: count((resource) => resource.listHealthy()) };
    if (JSON.stringify(resources) === this.#advertised) return;
    this.#advertised = JSON.stringify(resources);
    this.#options.node.setPluginResources(resources);
  }

  /** The API server would turn down the node's whole status for one bad name. */
  #findNameFault(name: string): string | undefined {
    if (this.#options.configuredResources.includes(name)) return "is among the node's configured devices";
    const isExtended =
      name.indexOf('/') <= 244 && RESOURCE_NAME.test(name) && !/^requests\.|kubernetes\.io\//.test(name);
    return isExtended ? undefined : 'is not that of an extended resource, such as example.com/gpu';
  }
}

function requirePlugin(name: string, { plugin }: PluginResource): DevicePlugin {
  if (!plugin) throw new Error(`the device plugin of ${name} is not connected; check that it runs`);
  return plugin;
}

/** The devices that a pod's init containers are done with, and that none of its lasting containers has taken. */
function listReusable({ spec }: Pod, held: Allocation[]): string[] {
  const isDone = ({ container }: Allocation): boolean =>
    spec.initContainers?.some((init) => init.name === container && !isSidecar(init)) === true;
  const inUse = new Set(held.flatMap((allocation) => (isDone(allocation) ? [] : allocation.ids)));
  return [...new Set(held.flatMap(({ ids }) => ids))].filter((id) => !inUse.has(id));
}
