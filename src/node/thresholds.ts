import type { Measurement, Supply } from './measure.js';

/** An amount, or a share of the capacity. With both, the smaller. */
export interface Threshold {
  amount?: number;
  share?: number;
}

export type EvictionSignal = 'memory' | 'disk' | 'inodes' | 'pids';

/** The node is under pressure while less than this is available. A threshold of 0 is never crossed. */
export type Thresholds = Record<EvictionSignal, Threshold>;

export const defaultThresholds: Thresholds = {
  memory: { amount: 100 * 2 ** 20 },
  // kubelet's tenth alone would turn every pod away from a data disk that has hundreds of gigabytes free.
  disk: { share: 0.1, amount: 2 * 2 ** 30 },
  inodes: { share: 0.05, amount: 100_000 },
  pids: { share: 0.02 },
};

export interface Pressure extends Supply {
  of: EvictionSignal;
  threshold: number;
}

export function resolveThreshold({ amount, share }: Threshold, capacity: number): number {
  return Math.floor(Math.min(amount ?? capacity, capacity * (share ?? 1)));
}

export function detectPressure(
  of: EvictionSignal,
  measurement: Measurement,
  thresholds: Thresholds,
): Pressure | undefined {
  const supply = measurement[of];
  const threshold = resolveThreshold(thresholds[of], supply.capacity);
  return supply.available < threshold ? { of, ...supply, threshold } : undefined;
}
