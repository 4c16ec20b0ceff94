import { join } from 'node:path';
import { listIfPresent, publishFile, readIfPresent } from '../../host/files.js';
import type { Container, Pod } from '../../kube/types.js';
import type { DeviceGrant } from '../../node-plugins/devices/grant.js';
import type { NodePlugins } from '../../node-plugins/node-plugins.js';
import { countUnits, getPodRequests } from '../../pod-api/resources.js';
import type { Device } from '../../runtime/config.js';
import { LongCall } from '../../time/long-call.js';
import type { StateGuard } from '../volumes/state-guard.js';

/** Devices that the operator offers as an extended resource. */
export interface DeviceResource {
  /** Such as `example.com/sgx`. */
  resource: string;
  /** How many units the node has. */
  count: number;
  /** Given to every container that asks for a unit. */
  paths: string[];
  /** One for each unit, held by one pod at a time, as GPUs are. */
  exclusivePaths?: string[];
}

/** The file in a pod's folder that lists the exclusive devices it holds, one to a line. */
export const HELD_DEVICES_FILE = 'devices';

/** What one pod's containers get from device plugins. */
export class PluginDevices {
  readonly #plugins: Pick<NodePlugins, 'devices'>;
  readonly #guard: StateGuard;
  /** By container. */
  readonly #calls = new Map<string, LongCall<DeviceGrant>>();

  constructor(plugins: Pick<NodePlugins, 'devices'>, guard: StateGuard) {
    this.#plugins = plugins;
    this.#guard = guard;
  }

  /** Call it before each start. Undefined if the container asks for no plugin's resource. */
  async prepare(pod: Pod, container: Container): Promise<DeviceGrant | undefined> {
    const manager = this.#plugins.devices;
    if (!manager?.isRequestedBy(container)) return undefined;
    const call = this.#calls.get(container.name) ?? new LongCall();
    this.#calls.set(container.name, call);
    const grant = await call.join((onStep) => manager.prepare(pod, container, onStep));
    const exposing = grant.mounts.find(({ hostPath }) => this.#guard.exposes(hostPath));
    if (exposing)
      throw new Error(`a device plugin asks to mount ${exposing.hostPath}, which holds the agent's own state`);
    return grant;
  }
}

/** The configured devices that a container asks for. Its pod keeps the exclusive ones until its files are removed. */
export function allocateDevices(
  pod: Pod,
  container: Container,
  offered: DeviceResource[],
  podsFolder: string,
): Device[] {
  const paths = offered.flatMap(({ resource, paths: shared, exclusivePaths = [] }) => {
    const units = countUnits(container, resource);
    if (units === 0) return [];
    if (exclusivePaths.length === 0) return shared;
    const first = findFirstUnit(pod, container, resource);
    return [...shared, ...reserveDevices(pod, resource, exclusivePaths, podsFolder).slice(first, first + units)];
  });
  return [...new Set(paths)].map((path) => ({ hostPath: path, containerPath: path, permissions: 'rw' }));
}

/** Containers that run side by side take the pod's units in order; those of a finished init container are reused. */
function findFirstUnit({ spec }: Pod, container: Container, resource: string): number {
  let taken = 0;
  for (const other of [...(spec.initContainers ?? []), ...spec.containers]) {
    if (other.name === container.name) break;
    if (other.restartPolicy === 'Always' || spec.containers.includes(other)) taken += countUnits(other, resource);
  }
  return taken;
}

/** The record is on disk, so that a later agent gives a running pod's devices to no other. */
function reserveDevices(pod: Pod, resource: string, candidates: string[], podsFolder: string): string[] {
  const getRecordPath = (uid: string): string => join(podsFolder, uid, HELD_DEVICES_FILE);
  const heldBy = (uid: string): string[] => readIfPresent(getRecordPath(uid))?.split('\n') ?? [];
  const held = heldBy(pod.metadata.uid);
  const own = held.filter((path) => candidates.includes(path));
  const missing = (getPodRequests(pod)[resource] ?? 0) - own.length;
  if (missing <= 0) return own;

  const taken = new Set(listIfPresent(podsFolder).flatMap(heldBy));
  const added = candidates.filter((path) => !taken.has(path)).slice(0, missing);
  if (added.length < missing) throw new Error(`too few ${resource} devices are free: other pods still hold them`);
  publishFile(getRecordPath(pod.metadata.uid), [...held, ...added].join('\n'));
  return [...own, ...added];
}
