// Which container holds which devices, in kubelet's own file, so that either of the two can take over from the other.
import * as v from 'valibot';
import { publishFile, readIfPresent } from '../../host/files.js';

export interface Allocation {
  podUid: string;
  container: string;
  resource: string;
  ids: string[];
  /** The plugin's answer to `Allocate`, as it is on the wire. */
  response: Buffer;
}

export interface DeviceCheckpoint {
  allocations: Allocation[];
  /** The IDs of each resource's devices. */
  devices: Map<string, string[]>;
}

/** kubelet files devices by NUMA node. This stands for none. */
const NO_NUMA_NODE = '-1';

const idLists = v.nullish(v.record(v.string(), v.nullish(v.array(v.string()), [])), {});

const stored = v.object({
  Data: v.object({
    PodDeviceEntries: v.nullish(
      v.array(
        v.object({
          PodUID: v.string(),
          ContainerName: v.string(),
          ResourceName: v.string(),
          DeviceIDs: idLists,
          AllocResp: v.nullish(v.string(), ''),
        }),
      ),
      [],
    ),
    RegisteredDevices: idLists,
  }),
});

/** Empty if there is no file, and undefined if it is damaged. */
export function readCheckpoint(path: string): DeviceCheckpoint | undefined {
  const text = readIfPresent(path) ?? '{"Data":{}}';
  const { success, output } = v.safeParse(v.pipe(v.string(), v.parseJson(), stored), text);
  if (!success) return undefined;
  return {
    allocations: output.Data.PodDeviceEntries.map((entry) => ({
      podUid: entry.PodUID,
      container: entry.ContainerName,
      resource: entry.ResourceName,
      ids: [...new Set(Object.values(entry.DeviceIDs).flat())],
      response: Buffer.from(entry.AllocResp, 'base64'),
    })),
    devices: new Map(Object.entries(output.Data.RegisteredDevices)),
  };
}

export function writeCheckpoint(path: string, checkpoint: DeviceCheckpoint): void {
  const Data = {
    PodDeviceEntries: checkpoint.allocations.map(({ podUid, container, resource, ids, response }) => ({
      PodUID: podUid,
      ContainerName: container,
      ResourceName: resource,
      DeviceIDs: { [NO_NUMA_NODE]: ids },
      AllocResp: response.toString('base64'),
    })),
    RegisteredDevices: Object.fromEntries(checkpoint.devices),
  };
  publishFile(path, JSON.stringify({ Data, Checksum: computeChecksum(checkpoint) }), { durable: true });
}

/** kubelet ignores a file without this: the 32-bit FNV-1a hash of the data as Go's spew prints it, types included. */
function computeChecksum({ allocations, devices }: DeviceCheckpoint): number {
  const entries = allocations.map(
    ({ podUid, container, resource, ids, response }) =>
      `{PodUID:(string)${podUid} ContainerName:(string)${container} ResourceName:(string)${resource} ` +
      `DeviceIDs:(checkpoint.DevicesPerNUMA)map[${NO_NUMA_NODE}:[${ids.join(' ')}]] ` +
      `AllocResp:([]uint8)[${response.join(' ')}]}`,
  );
  const resources = [...devices.keys()].sort().map((resource) => `${resource}:[${devices.get(resource)?.join(' ')}]`);
  const printed =
    `(checkpoint.checkpointData){PodDeviceEntries:([]checkpoint.PodDevicesEntry)[${entries.join(' ')}] ` +
    `RegisteredDevices:(map[string][]string)map[${resources.join(' ')}]}`;
  return Buffer.from(printed).reduce((hash, byte) => Math.imul(hash ^ byte, 0x01000193), 0x811c9dc5) >>> 0;
}
