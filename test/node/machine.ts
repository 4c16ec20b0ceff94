import type { Measurement } from '../../src/node/measure.js';

export const [MiB, GiB] = [2 ** 20, 2 ** 30];

/** A machine with room in everything. Tests change it in place. */
export function roomyMachine(): Measurement {
  return {
    cpuCores: 1.5,
    memory: { capacity: 4 * GiB, available: 3 * GiB },
    disk: { capacity: 100 * GiB, available: 50 * GiB },
    inodes: { capacity: 1e6, available: 5e5 },
    pids: { capacity: 32_768, available: 30_000 },
  };
}
