// Which pod goes, and why: kubelet's rules and words.
import type { DiskUsage } from '../../host/disk-usage.js';
import { formatBytes, wholeValue } from '../../kube/quantity.js';
import type { Container, Pod } from '../../kube/types.js';
import { allContainers, isSidecar } from '../../pod-api/pod.js';
import { getAmount, getPodRequests } from '../../pod-api/resources.js';
import type { Pressure } from '../thresholds.js';

/** What a pod keeps on the node's disk. */
export interface PodStorage {
  /** Each container's logs, and what it has written to its own root. */
  containers: Map<string, DiskUsage>;
  /** Each emptyDir on disk. */
  volumes: Map<string, DiskUsage>;
}

export interface Candidate {
  pod: Pod;
  /** Of the resource that is short. */
  uses: number;
}

const STORAGE = 'ephemeral-storage';
const RESOURCE_NAMES = { memory: 'memory', disk: STORAGE, inodes: 'inodes', pids: 'pids' };

/** Those that use more than they asked for go first, then the lowest priority, then the furthest over. */
export function selectPodToEvict(candidates: Candidate[], { of }: Pressure): Candidate | undefined {
  const excess = ({ pod, uses }: Candidate): number => uses - (getPodRequests(pod)[RESOURCE_NAMES[of]] ?? 0);
  const priority = ({ pod }: Candidate): number => pod.spec.priority ?? 0;
  return candidates.toSorted(
    (a, b) => Number(excess(b) > 0) - Number(excess(a) > 0) || priority(a) - priority(b) || excess(b) - excess(a),
  )[0];
}

export function formatPressureMessage({ of, threshold, available }: Pressure, { pod, uses }: Candidate): string {
  const resource = RESOURCE_NAMES[of];
  const show = (amount: number): string =>
    of === 'inodes' ? String(amount) : formatBytes(Math.ceil(amount / 1024) * 1024);
  return (
    `The node was low on resource: ${resource}. Threshold quantity: ${show(threshold)}, available: ${show(available)}. ` +
    `The pod was using ${show(uses)}, request is ${show(getPodRequests(pod)[resource] ?? 0)}.`
  );
}

export function hasStorageLimit({ spec }: Pod): boolean {
  return (
    spec.volumes?.some(({ emptyDir }) => emptyDir?.sizeLimit !== undefined && emptyDir.medium !== 'Memory') ||
    allContainers(spec).some((container) => getStorageLimit(container) > 0)
  );
}

/** Says which of the pod's own limits on storage it is over, if any. */
export function findStorageOverrun({ spec }: Pod, storage: PodStorage): string | undefined {
  for (const { name, emptyDir } of spec.volumes ?? []) {
    const limit = wholeValue(emptyDir?.sizeLimit ?? 0);
    if (limit > 0 && (storage.volumes.get(name)?.bytes ?? 0) > limit) {
      return `Usage of EmptyDir volume "${name}" exceeds the limit "${emptyDir?.sizeLimit}". `;
    }
  }
  const inits = spec.initContainers ?? [];
  const running = [...inits.filter(isSidecar), ...spec.containers];
  const podLimit = Math.max(sum(running.map(getStorageLimit)), ...inits.map(getStorageLimit));
  if (podLimit > 0 && sumUsage(storage).bytes > podLimit) {
    return `Pod ephemeral local storage usage exceeds the total limit of containers ${formatBytes(podLimit)}. `;
  }
  for (const container of allContainers(spec)) {
    const limit = getStorageLimit(container);
    if (limit > 0 && (storage.containers.get(container.name)?.bytes ?? 0) > limit) {
      return `Container ${container.name} exceeded its local ephemeral storage limit "${formatBytes(limit)}". `;
    }
  }
  return undefined;
}

function getStorageLimit(container: Container): number {
  return getAmount(container, 'limits', STORAGE);
}

export function sumUsage({ containers, volumes }: PodStorage): DiskUsage {
  const parts = [...containers.values(), ...volumes.values()];
  return { bytes: sum(parts.map(({ bytes }) => bytes)), inodes: sum(parts.map(({ inodes }) => inodes)) };
}

function sum(amounts: number[]): number {
  return amounts.reduce((total, amount) => total + amount, 0);
}
