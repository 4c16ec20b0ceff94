import { resolve } from 'node:path';
import type { Device, Mount } from '../../runtime/config.js';
import type { ContainerAllocation } from './plugin.js';

/** What device plugins add to one container. */
export interface DeviceGrant {
  env: Map<string, string>;
  mounts: Mount[];
  devices: Device[];
  cdiDevices: string[];
  annotations: Record<string, string>;
}

/** The older way to name CDI devices. Its value is a list. */
const CDI_ANNOTATION_PREFIX = 'cdi.k8s.io/';

/** Where two plugins give the same variable, path or annotation, the first counts, as under kubelet. */
export function mergeAllocations(allocations: ContainerAllocation[]): DeviceGrant {
  const firstLast = allocations.toReversed();
  const byPath = <T extends { containerPath: string }>(items: T[]): T[] =>
    [...new Map(items.map((item) => [resolve('/', item.containerPath), item]))].map(([containerPath, item]) => ({
      ...item,
      containerPath,
    }));
  const annotations = Object.fromEntries(firstLast.flatMap((each) => Object.entries(each.annotations)));
  const cdiDevices = [
    ...allocations.flatMap((each) => each.cdiDevices.map(({ name }) => name)),
    ...Object.entries(annotations).flatMap(([key, names]) =>
      key.startsWith(CDI_ANNOTATION_PREFIX) ? names.split(',') : [],
    ),
  ];
  return {
    env: new Map(firstLast.flatMap(({ envs }) => Object.entries(envs))),
    mounts: byPath(firstLast.flatMap(({ mounts }) => mounts)),
    devices: byPath(firstLast.flatMap(({ devices }) => devices)),
    cdiDevices: [...new Set(cdiDevices)],
    annotations,
  };
}
