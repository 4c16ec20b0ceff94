import { join } from 'node:path';
import test from 'ava';
import { ownCgroup } from '../../src/host/cgroups.js';
import { findSubordinateRange } from '../../src/host/user-namespace.js';
import { temporaryFolder, writeFiles } from '../support/folders.js';

/** The cgroup of a process whose /proc files say this, with hierarchies mounted below one folder. */
function cgroupIn(files, membership: string, mounts: [root: string, name: string, kind: string][], parent?: string) {
  const top = temporaryFolder(files);
  const lines = mounts.map(([root, name, kind]) => `1 1 0:1 ${root} ${top}/${name} rw shared:1 - ${kind}\n`);
  writeFiles(top, { 'proc/cgroup': membership, 'proc/mountinfo': lines.join('') });
  return { top, cgroup: ownCgroup(parent, join(top, 'proc')) };
}

test('version 1, in a container that has only its own part of each hierarchy', (t) => {
  const files = {
    'cpu,cpuacct/cgroup.procs': '',
    'cpu,cpuacct/cpu.cfs_quota_us': '150000\n',
    'cpu,cpuacct/cpu.cfs_period_us': '100000\n',
    'cpu,cpuacct/cpuacct.usage': '7\n',
    'my memory/memory.usage_in_bytes': '1000\n',
    'my memory/memory.stat': 'hierarchical_memory_limit 4096\ntotal_inactive_file 300\ntotal_rss 600\n',
  };
  const { cgroup } = cgroupIn(files, '2:cpu,cpuacct:/docker/x\n1:memory:/docker/x\n0::/\n', [
    ['/docker/x', 'cpu,cpuacct', 'cgroup cgroup rw,cpu,cpuacct'],
    ['/docker/x', 'my\\040memory', 'cgroup cgroup rw,memory'],
    ['/', 'unified', 'cgroup2 cgroup2 rw'],
  ]);
  t.deepEqual(cgroup?.limits(), { cpuCores: 1.5, memoryBytes: 4096, pids: undefined });
  t.like(cgroup?.usage(), { cpuUsageNs: 7, memory: { workingSetBytes: 700, rssBytes: 600 } });
});

test('version 2 takes the tightest limit above it, and is not misled by having stepped aside', (t) => {
  const files = {
    'v2/a/cgroup.procs': '',
    'v2/a/memory.max': '2048\n',
    'v2/a/cpu.max': 'max 100000\n',
    'v2/a/b/cgroup.procs': '',
    'v2/a/b/memory.max': 'max\n',
    'v2/a/b/cpu.max': '50000 100000\n',
    'v2/a/b/pids.max': '9\n',
  };
  const mounts = [['/', 'v2', 'cgroup2 cgroup2 rw']] as [string, string, string][];
  const { top, cgroup } = cgroupIn(files, '0::/a/b/skiff-agent\n', mounts);
  t.is(cgroup?.folders.memory, `${top}/v2/a/b`);
  t.deepEqual(cgroup?.limits(), { cpuCores: 0.5, memoryBytes: 2048, pids: 9 });
  t.regex(cgroupIn(files, '0::/a/b\n', mounts, '../pods').cgroup?.folders.memory ?? '', /\/v2\/pods$/);
});

test("a user's subordinate IDs are found by name or by number", (t) => {
  const table = 'other:100000:65536\r\n1000:165536:0\r\n1000:231072:1000\r\n';
  t.deepEqual(findSubordinateRange(table, ['1000', 'app']), { first: 231072, count: 1000 });
  t.is(findSubordinateRange(table, ['app']), undefined);
});
