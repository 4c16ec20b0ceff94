import { ARCHITECTURE } from '../images/oci/platform.js';
import { formatBytes } from '../kube/quantity.js';
import type { Taint } from '../kube/types.js';
import type { Measurement } from './measure.js';
import type { Condition, NodeProfile, Resources } from './profile.js';
import {
  defaultThresholds,
  detectPressure,
  type EvictionSignal,
  type Pressure,
  resolveThreshold,
  type Thresholds,
} from './thresholds.js';

export interface KubeletProfileOptions {
  name: string;
  /** Named in the `DiskPressure` condition. */
  rootDir: string;
  labels?: Record<string, string>;
  taints?: Taint[];
  /** 500 unless given. */
  maxPods?: number;
  /** Kept from pods, by resource name and in base units, besides the thresholds. */
  reserved?: Record<string, number>;
  thresholds?: Thresholds;
}

/** Pressure is reported for this long after it has eased, so that pods are not sent back at once to cause it again. */
const PRESSURE_LINGERS_MS = 30_000;

/** The node as kubelet would present it. */
export function createKubeletProfile(options: KubeletProfileOptions): NodeProfile {
  const { name, rootDir, thresholds = defaultThresholds } = options;

  const findShortage = trackShortages(thresholds);
  return {
    labels: {
      // A label's value is shorter than a node's name may be.
      'kubernetes.io/hostname': name.slice(0, 63).replace(/[-.]+$/, ''),
      'kubernetes.io/os': 'linux',
      'kubernetes.io/arch': ARCHITECTURE,
      'beta.kubernetes.io/os': 'linux',
      'beta.kubernetes.io/arch': ARCHITECTURE,
      ...options.labels,
    },
    taints: options.taints ?? [],
    listsHostname: true,
    lease: { durationSeconds: 40, renewEveryMs: 10_000, ownedByNode: true },
    resources: (measurement) => computeResources(measurement, thresholds, options),
    conditions(measurement): Condition[] {
      const [memory, disk, inodes, pids] = (['memory', 'disk', 'inodes', 'pids'] as const).map((of) =>
        findShortage(of, measurement),
      );
      return [
        buildCondition('MemoryPressure', memory, 'SufficientMemory', 'InsufficientMemory', 'memory'),
        buildCondition('DiskPressure', disk ?? inodes, 'NoDiskPressure', 'DiskPressure', `the disk of ${rootDir}`),
        buildCondition('PIDPressure', pids, 'SufficientPID', 'InsufficientPID', 'the supply of process IDs'),
      ];
    },
    ready: (problem) =>
      problem
        ? { reason: 'KubeletNotReady', message: problem }
        : { reason: 'KubeletReady', message: 'Skiff is posting ready status' },
  };
}

function computeResources(
  { cpuCores, memory, disk }: Measurement,
  thresholds: Thresholds,
  options: KubeletProfileOptions,
): Resources {
  const capacity = {
    cpu: cpuCores,
    memory: memory.capacity,
    'ephemeral-storage': disk.capacity,
    pods: options.maxPods ?? 500,
  };
  const margins: Record<string, number> = {
    memory: resolveThreshold(thresholds.memory, memory.capacity),
    'ephemeral-storage': resolveThreshold(thresholds.disk, disk.capacity),
  };
  const allocatable = Object.entries(capacity).map(([resource, amount]) => [
    resource,
    Math.max(0, amount - (options.reserved?.[resource] ?? 0) - (margins[resource] ?? 0)),
  ]);
  return { capacity, allocatable: Object.fromEntries(allocatable) };
}

/** A shortage keeps the figures with which it began, and ends at once if the node is given more. */
function trackShortages(
  thresholds: Thresholds,
): (of: EvictionSignal, measurement: Measurement) => Pressure | undefined {
  const known = new Map<EvictionSignal, { shortage: Pressure; until: number }>();
  return (of, measurement) => {
    const now = performance.now();
    const earlier = known.get(of);
    const lasts = earlier && earlier.until > now && measurement[of].capacity <= earlier.shortage.capacity;
    const current = detectPressure(of, measurement, thresholds);
    const shortage = lasts ? earlier.shortage : current;
    if (current && shortage) known.set(of, { shortage, until: now + PRESSURE_LINGERS_MS });
    return shortage;
  };
}

function buildCondition(
  type: string,
  shortage: Pressure | undefined,
  eased: string,
  pressed: string,
  what: string,
): Condition {
  if (!shortage) return { type, status: false, reason: `KubeletHas${eased}`, message: `${what} has room` };
  const { of, capacity, available, threshold } = shortage;
  const show = (amount: number): string =>
    of === 'memory' || of === 'disk' ? formatBytes(Math.floor(amount / 1024) * 1024) : `${amount} ${of}`;
  const used = `${Math.floor((100 * (capacity - available)) / capacity)}% of ${show(capacity)} is used`;
  const message = `${what} is running out: ${used}, and less than ${show(threshold)} is free`;
  return { type, status: true, reason: `KubeletHas${pressed}`, message };
}
