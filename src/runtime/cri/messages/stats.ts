import type { DiskUsage } from '../../../images/contract.js';
import type { ContainerStats, RuntimeContainer } from '../../contract.js';
import { fromNanoseconds, type Received, type Sent, toNanoseconds } from '../wire.js';

/** `mountpoint` names the file system that holds the container's writable layer. */
export function toContainerStats(
  stats: ContainerStats,
  container: RuntimeContainer,
  mountpoint: string,
): Sent<'ContainerStats'> {
  const { writableLayer } = stats;
  return {
    attributes: toAttributes(container),
    ...toUsage([stats], container.resources.memoryLimitBytes),
    writableLayer: writableLayer && toFilesystemUsage({ ...writableLayer, path: mountpoint }, stats.sampledAt),
  };
}

export function toAttributes({
  id,
  name,
  attempt,
  labels,
  annotations,
}: RuntimeContainer): Sent<'ContainerAttributes'> {
  return { id, metadata: { name, attempt }, labels, annotations };
}

/** The processor and memory use of some containers together. */
export function toUsage(all: ContainerStats[], memoryLimit?: number): Pick<Sent<'ContainerStats'>, 'cpu' | 'memory'> {
  const timestamp = toNanoseconds(all[0]?.sampledAt ?? Date.now());
  const sum = (pick: (stats: ContainerStats) => number): { value: number } => ({
    value: all.reduce((total, stats) => total + pick(stats), 0),
  });
  const workingSetBytes = sum(({ memory }) => memory.workingSetBytes);
  return {
    cpu: { timestamp, usageCoreNanoSeconds: sum(({ cpuUsageNs }) => cpuUsageNs) },
    memory: {
      timestamp,
      workingSetBytes,
      availableBytes: memoryLimit ? { value: Math.max(0, memoryLimit - workingSetBytes.value) } : null,
      usageBytes: sum(({ memory }) => memory.usageBytes),
      rssBytes: sum(({ memory }) => memory.rssBytes),
      pageFaults: sum(({ memory }) => memory.pageFaults),
      majorPageFaults: sum(({ memory }) => memory.majorPageFaults),
    },
  };
}

/** Undefined for a container that does not run: containerd lists those too, with no figures. */
export function fromContainerStats(stats: Received<'ContainerStats'>): ContainerStats | undefined {
  const { attributes, cpu, memory, writableLayer } = stats;
  if (!attributes || !cpu || !memory) return undefined;
  const { usedBytes, usedInodes } = fromFilesystemUsage(writableLayer);
  return {
    id: attributes.id,
    sampledAt: fromNanoseconds(cpu.timestamp),
    cpuUsageNs: cpu.usageCoreNanoSeconds?.value ?? 0,
    memory: {
      usageBytes: memory.usageBytes?.value ?? 0,
      workingSetBytes: memory.workingSetBytes?.value ?? 0,
      rssBytes: memory.rssBytes?.value ?? 0,
      pageFaults: memory.pageFaults?.value ?? 0,
      majorPageFaults: memory.majorPageFaults?.value ?? 0,
    },
    // containerd measures layers in the background, and sends no time until it has.
    ...(writableLayer?.timestamp && { writableLayer: { usedBytes, usedInodes } }),
  };
}

export function toFilesystemUsage(
  { path, usedBytes, usedInodes }: DiskUsage,
  sampledAt: number,
): Sent<'FilesystemUsage'> {
  return {
    timestamp: toNanoseconds(sampledAt),
    fsId: { mountpoint: path },
    usedBytes: { value: usedBytes },
    inodesUsed: { value: usedInodes },
  };
}

export function fromFilesystemUsage(usage: Received<'FilesystemUsage'> | null | undefined): DiskUsage {
  return {
    path: usage?.fsId?.mountpoint ?? '',
    usedBytes: usage?.usedBytes?.value ?? 0,
    usedInodes: usage?.inodesUsed?.value ?? 0,
  };
}
