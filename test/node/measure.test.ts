import test from 'ava';
import { Cgroup } from '../../src/host/cgroups.js';
import { UsageMeter } from '../../src/meta/usage.js';
import { measure } from '../../src/node/measure.js';
import { temporaryFolder, writeFiles } from '../support/folders.js';
import { MiB } from './machine.js';

const common = { 'cgroup.procs': '', 'pids.max': '100', 'pids.current': '40' };
const filesByVersion = {
  1: (limit: number) => ({
    'memory.usage_in_bytes': `${150 * MiB}`,
    'memory.stat': `hierarchical_memory_limit ${limit}\ntotal_inactive_file ${50 * MiB}`,
    'cpu.cfs_quota_us': '50000',
    'cpu.cfs_period_us': '100000',
  }),
  2: (limit: number) => ({
    'memory.current': `${150 * MiB}`,
    'memory.max': `${limit}`,
    'memory.stat': `inactive_file ${50 * MiB}`,
    'cpu.max': '50000 100000',
  }),
};

for (const version of [1, 2] as const) {
  test(`the limits of a version ${version} cgroup stand in for the machine's, and are followed`, (t) => {
    const folder = temporaryFolder({ ...common, ...filesByVersion[version](256 * MiB) });
    const cgroup = new Cgroup(version, { memory: folder, cpu: folder, pids: folder });
    const usage = new UsageMeter({ runtime: () => undefined, cgroup, rootDir: folder });
    const memory = { capacity: 256 * MiB, available: 156 * MiB };
    t.like(measure(usage, cgroup), { cpuCores: 0.5, memory, pids: { capacity: 100, available: 60 } });
    writeFiles(folder, filesByVersion[version](512 * MiB));
    t.deepEqual(measure(usage, cgroup).memory, { capacity: 512 * MiB, available: 412 * MiB });
  });
}
