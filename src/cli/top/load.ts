import type { PodSnapshot, Snapshot } from '../../agent/snapshot.js';

/** A snapshot with rates in place of its counters. A rate is absent until there have been two snapshots. */
export interface Load extends Omit<Snapshot, 'cpu' | 'pods'> {
  cpu: { usedCores?: number; totalCores: number };
  pods: PodLoad[];
}

export interface PodLoad extends Omit<PodSnapshot, 'cpuUsageNs'> {
  cpuCores?: number;
}

/** The shortest time over which a rate is worth showing. */
export const FIRST_RATE_MS = 500;

export const ORDERS = {
  // Rounded as shown, so that idle pods do not swap places for no reason that can be seen.
  cpu: ({ cpuCores = -1 }: PodLoad): number => Math.round(cpuCores * 100),
  memory: ({ memoryBytes = -1 }: PodLoad): number => memoryBytes,
  restarts: ({ restarts }: PodLoad): number => restarts,
  age: ({ createdAt = '' }: PodLoad): number => Date.parse(createdAt) || 0,
  name: (): number => 0,
};

export type Order = keyof typeof ORDERS;

export function computeLoad(before: Snapshot, now: Snapshot): Load {
  const elapsedNs = (now.sampledAt - before.sampledAt) * 1e6;
  const rate = (spentNs: number): number | undefined => (elapsedNs > 0 ? Math.max(0, spentNs) / elapsedNs : undefined);
  const earlier = new Map(before.pods.flatMap(({ cpuUsageNs }) => Object.entries(cpuUsageNs)));
  const pods = now.pods.map(({ cpuUsageNs, ...pod }) => {
    // A container that the earlier snapshot lacks may be older than it, if its pod has only just been adopted.
    const spent = Object.entries(cpuUsageNs).map(([id, ns]) => ns - (earlier.get(id) ?? ns));
    return { ...pod, cpuCores: spent.length > 0 ? rate(spent.reduce((sum, ns) => sum + ns)) : undefined };
  });
  return { ...now, cpu: { usedCores: rate(now.cpu.usageNs - before.cpu.usageNs), totalCores: now.cpu.cores }, pods };
}

/** The highest first, and equals by name. `search` is looked for in the name and the state. */
export function selectPods(
  pods: PodLoad[],
  { namespace, order, search = '' }: { namespace?: string; order: Order; search?: string },
): PodLoad[] {
  const weight = ORDERS[order];
  return pods
    .filter((pod) => pod.namespace === (namespace ?? pod.namespace))
    .filter((pod) => `${formatName(pod)} ${getState(pod)}`.toLowerCase().includes(search.toLowerCase()))
    .sort((a, b) => weight(b) - weight(a) || formatName(a).localeCompare(formatName(b), 'en', { numeric: true }));
}

export function formatName({ namespace, name }: PodLoad): string {
  return `${namespace}/${name}`;
}

export function getState({ terminating, reason, phase }: PodLoad): string {
  return terminating ? 'Terminating' : (reason ?? phase);
}
