import test from 'ava';
import { Cgroup } from '../../src/host/cgroups.js';
import { UsageMeter } from '../../src/meta/usage.js';
import { temporaryFolder } from '../support/folders.js';

const proc = temporaryFolder({
  stat: 'cpu  100 20 30 9000 70 4 6 0 0 0\ncpu0 1 1 1 1 1 1 1 0 0 0\n',
  meminfo: 'MemTotal:  1000 kB\nMemFree:  400 kB\nInactive(file):  100 kB\nAnonPages:  300 kB\n',
  vmstat: 'pgfault 7\npgmajfault 2\n',
});

function meter(limit, stats = [], quota = 'max') {
  const files = { 'cgroup.procs': '', 'memory.max': limit, 'memory.current': '5000', 'cpu.stat': 'usage_usec 9' };
  const folder = temporaryFolder({ ...files, 'memory.stat': 'inactive_file 1000', 'cpu.max': `${quota} 100000` });
  const cgroup = new Cgroup(2, { memory: folder, cpu: folder });
  return new UsageMeter({ runtime: () => ({ stats: async () => stats }), cgroup, rootDir: folder, proc });
}

test('the node is the whole machine', (t) => {
  t.like(meter('max').node(), {
    cpuUsageNs: 1.6e9,
    memoryCapacityBytes: 1_024_000,
    memory: { usageBytes: 614_400, workingSetBytes: 512_000, rssBytes: 307_200, pageFaults: 7, majorPageFaults: 2 },
  });
});

test('inside a limited cgroup, the node is that cgroup', (t) => {
  t.like(meter('8192').node(), { cpuUsageNs: 9000, memoryCapacityBytes: 8192, memory: { workingSetBytes: 4000 } });
});

test("with no memory limit below the machine's, a cgroup has what the machine has left", (t) => {
  for (const limit of ['max', '2048000']) {
    const usage = meter(limit, [], '50000');
    t.like(usage.readResources(), { memoryCapacityBytes: 1_024_000, workingSetBytes: 512_000 });
    t.like(usage.node(), { cpuUsageNs: 9000, memory: { workingSetBytes: 512_000 } });
  }
});

test("the kernel's caches of names and inodes are not in the working set", (t) => {
  const meminfo = 'MemTotal:  1000 kB\nMemFree:  10 kB\nInactive(file):  20 kB\nSReclaimable:  600 kB\n';
  const folder = temporaryFolder({ meminfo });
  const usage = new UsageMeter({ runtime: () => undefined, cgroup: undefined, rootDir: folder, proc: folder });
  t.deepEqual([usage.readResources().workingSetBytes, usage.node().memory.workingSetBytes], [378_880, 378_880]);
});

test('a rate needs two samples a second apart', async (t) => {
  const stats = [];
  const usage = meter('max', stats);
  const coresAt = async (sampledAt, cpuUsageNs) => {
    stats[0] = { id: 'a', sampledAt, cpuUsageNs };
    return (await usage.containers()).get('a').cpuCores;
  };
  t.is(await coresAt(0, 1e9), undefined);
  t.is(await coresAt(2000, 2e9), 0.5);
  t.is(await coresAt(2001, 2.1e9), 0.5);
  t.is(await coresAt(3000, 4e9), 2);
});
