import { install } from '@sinonjs/fake-timers';
import test from 'ava';
import { Cgroup, CONTROLLERS } from '../../src/host/cgroups.js';
import { createKernelMetrics, Metrics } from '../../src/meta/metrics/metrics.js';
import { temporaryFolder, writeFiles } from '../support/folders.js';
import { GiB, kernelOf, twoSockets } from './kernel.js';

const clock = install({ toFake: ['setTimeout', 'clearTimeout', 'performance', 'Date'] });
const rethrow = (error) => {
  throw error;
};
const metricsOf = (folders, containers = () => []) =>
  new Metrics(
    createKernelMetrics(folders, async () => containers()),
    rethrow,
  );
const valuesOf = async (metrics: Metrics, names: string[], subject = {}) =>
  Promise.all(names.map(async (name) => (await metrics.get({ name, ...subject })).value));

/** Asks, and changes the files between the two rounds that a rate takes. */
async function across<T>(change: () => void, ask: () => Promise<T>): Promise<T> {
  const answer = ask();
  await clock.tickAsync(250);
  change();
  await clock.tickAsync(250);
  return answer;
}

function container(podUid: string, name: string, usageBytes: number) {
  return { podUid, name, stats: { cpuUsageNs: 0, memory: { usageBytes } } };
}

test.serial('the node and its NUMA nodes', async (t) => {
  const metrics = metricsOf(twoSockets());
  t.deepEqual(await valuesOf(metrics, ['mem.used.system', 'mem.available.system', 'cpu.load.5min.system']), [
    12 * GiB,
    8 * GiB,
    0.25,
  ]);
  t.deepEqual(await valuesOf(metrics, ['mem.free.numa', 'mem.used.numa'], { numa: 1 }), [2 * GiB, 6 * GiB]);
  t.deepEqual(await valuesOf(metricsOf(kernelOf({})), ['mem.total.numa'], { numa: 0 }), [16 * GiB]);
});

test.serial('what is not known is an error, never zero', async (t) => {
  const metrics = metricsOf(twoSockets());
  for (const query of [{ name: 'mem.dirty.system' }, { name: 'nonsense' }, { name: 'mem.free.numa', numa: 2 }]) {
    await t.throwsAsync(metrics.get(query), { message: /no value/ });
  }
  await t.throwsAsync(metrics.get({ name: 'mem.free.numa' }), { message: /2 values match/ });
  await t.throwsAsync(metrics.aggregate('sum', { name: 'mem.usage.container' }), { message: /no value/ });
});

test.serial('rates of processors and disks, and an average over some processors', async (t) => {
  const folders = twoSockets();
  const stat = (...busy: number[]) =>
    `cpu  9 9 9 9 9 9 9\n${busy.map((ticks, cpu) => `cpu${cpu} ${ticks} 0 0 500 0 0 0 0\n`).join('')}`;
  writeFiles(folders.root, { 'proc/stat': stat(100, 100, 100) });
  const metrics = metricsOf(folders);
  const answers = await across(
    () =>
      writeFiles(folders.root, {
        'proc/stat': stat(150, 110, 100),
        'sys/block/sda/stat': '10 0 100 0 10 0 1200 0 0 300 0',
      }),
    () =>
      Promise.all([
        metrics.get({ name: 'cpu.usage.cpu', cpu: 0 }),
        metrics.aggregate('avg', { name: 'cpu.usage.cpu', cpus: [0, 1, 9] }),
        metrics.get({ name: 'io.write.system', device: 'sda' }),
        metrics.get({ name: 'io.busy.system', device: 'sda' }),
      ]),
  );
  t.deepEqual(
    answers.map(({ value }) => value),
    [100, 60, 1_024_000, 0.5],
  );
});

const CGROUPS = {
  1: (seconds: number) => ({
    'memory.usage_in_bytes': '1000',
    'memory.limit_in_bytes': '4096',
    'memory.kmem.usage_in_bytes': '100',
    'memory.stat': 'total_rss 600\ntotal_cache 300',
    'memory.oom_control': 'under_oom 0\noom_kill 2',
    'memory.numa_stat':
      'total=9 N0=9 N1=0\nanon=9 N0=9 N1=0\nhierarchical_total=4 N0=0 N1=4\nhierarchical_file=1 N0=0 N1=1\nhierarchical_anon=2 N0=0 N1=2\nhierarchical_unevictable=1 N0=0 N1=1\n',
    'cpu.cfs_quota_us': '150000',
    'cpu.cfs_period_us': '100000',
    'cpu.stat': 'nr_periods 9\nnr_throttled 4\nthrottled_time 5000',
    'cpuacct.usage': `${seconds * 1e9}`,
    'cpuacct.stat': `user ${seconds * 50}\nsystem 0`,
  }),
  2: (seconds: number) => ({
    'memory.current': '1000',
    'memory.max': '4096',
    'memory.stat': 'anon 600\nfile 300\nkernel 100',
    'memory.events': 'oom 3\noom_kill 2',
    'memory.numa_stat': 'anon N0=0 N1=196608\nfile N0=0 N1=65536\nfile_mapped N0=0 N1=1\nunevictable N0=0 N1=65536\n',
    'cpu.max': '150000 100000',
    'cpu.stat': `usage_usec ${seconds * 1e6}\nuser_usec ${seconds * 5e5}\nnr_periods 9\nnr_throttled 4\nthrottled_usec 5`,
  }),
};

for (const version of [1, 2] as const) {
  test.serial(`a container in cgroup v${version}, on a machine with pages of 64 KiB`, async (t) => {
    const folder = temporaryFolder(CGROUPS[version](1));
    const cgroup = new Cgroup(version, Object.fromEntries(CONTROLLERS.map((controller) => [controller, folder])));
    const metrics = metricsOf(kernelOf({}), () => [
      { podUid: 'u', name: 'main', stats: { ...cgroup.usage(), cgroup } },
    ]);
    const expected = {
      'cpu.usage': 2,
      'cpu.usage.user': 1,
      'cpu.limit': 1.5,
      'cpu.nr.throttled': 4,
      'cpu.throttled.period': 9,
      'cpu.throttled.time': 5000,
      'mem.usage': 1000,
      'mem.usage.user': 900,
      'mem.limit': 4096,
      'mem.rss': 600,
      'mem.cache': 300,
      'mem.oom': 2,
    };
    const names = Object.keys(expected).map((name) => `${name}.container`);
    const values = await across(
      () => writeFiles(folder, CGROUPS[version](2)),
      () => valuesOf(metrics, names, { podUid: 'u', container: 'main' }),
    );
    t.deepEqual(values, Object.values(expected));
    // One of these pages is locked.
    t.deepEqual(await valuesOf(metrics, ['mem.total.numa.container'], { numa: 1 }), [4 * 65_536]);
  });
}

test.serial('before Linux 4.8, the pages that kswapd took are summed over the zones', async (t) => {
  const vmstat = 'pgsteal_kswapd_dma 1\npgsteal_kswapd_dma32 2\npgsteal_kswapd_normal 4\npgsteal_direct_dma 8\n';
  for (const folders of [kernelOf({ 'proc/vmstat': vmstat }), kernelOf({})]) {
    t.deepEqual(await valuesOf(metricsOf(folders), ['mem.kswapdsteal.system']), [7]);
  }
  await t.throwsAsync(metricsOf(kernelOf({ 'proc/vmstat': '' })).get({ name: 'mem.kswapdsteal.system' }), {
    message: /no value/,
  });
});

/** The memory on NUMA node 0 of a container in cgroup v1. */
async function readNumaTotal(folders, files: Record<string, string>): Promise<number[]> {
  const cgroup = new Cgroup(1, { memory: temporaryFolder({ ...CGROUPS[1](1), ...files }) });
  const metrics = metricsOf(folders, () => [{ podUid: 'u', name: 'main', stats: { ...cgroup.usage(), cgroup } }]);
  return (await metrics.list({ name: 'mem.total.numa.container', numa: 0 })).map(({ value }) => value);
}

test.serial('before Linux 3.13, only a cgroup without children has its memory by NUMA node', async (t) => {
  const files = { 'memory.numa_stat': 'total=3 N0=3\nfile=1 N0=1\nanon=2 N0=2\nunevictable=0 N0=0\n' };
  t.deepEqual(await readNumaTotal(kernelOf({}), files), [3 * 65_536]);
  t.deepEqual(await readNumaTotal(kernelOf({}), { ...files, 'child/tasks': '' }), []);
});

test.serial("the size of a page is right where LXCFS shows the container's own meminfo", async (t) => {
  const folders = kernelOf({ 'proc/meminfo': 'Mapped:  4000 kB\n', 'proc/vmstat': 'nr_mapped 1000\n' });
  const files = { 'memory.numa_stat': 'hierarchical_total=1 N0=1\nhierarchical_anon=1 N0=1\n' };
  t.deepEqual(await readNumaTotal(folders, files), [65_536]);
});

test.serial('a cgroup by its path', async (t) => {
  const folders = kernelOf({ 'proc/self/cgroup': '0::/\n', 'cgroup/burstable/memory.current': '77\n' });
  writeFiles(folders.root, { 'proc/self/mountinfo': `1 0 0:1 / ${folders.root}/cgroup rw - cgroup2 none rw\n` });
  t.deepEqual(await valuesOf(metricsOf(folders), ['mem.usage.cgroup'], { cgroup: '/burstable' }), [77]);
  await t.throwsAsync(metricsOf(folders).get({ name: 'mem.usage.cgroup' }), { message: /give its path/ });
});

test.serial('an average divides by the pods that have data, not by containers', async (t) => {
  const metrics = metricsOf(kernelOf({}), () => [
    container('a', 'main', 10),
    container('a', 'side', 20),
    container('b', 'main', 30),
    container('c', 'main', 99),
  ]);
  const query = { name: 'mem.usage.container', podUids: ['a', 'b', 'gone'] };
  t.is((await metrics.aggregate('avg', query)).value, 30);
  t.is((await metrics.aggregate('sum', { ...query, filter: (metric) => metric.container === 'main' })).value, 40);
});

test.serial('nothing is sampled but while someone subscribes', async (t) => {
  let rounds = 0;
  const metrics = metricsOf(kernelOf({}), () => [container('a', 'main', ++rounds)]);
  metrics.addCollector(() => [{ name: 'heat.system', value: 40 }]);
  const stop = new AbortController();
  const running = metrics.run(stop.signal);
  await clock.tickAsync(60_000);
  t.is(rounds, 0);
  const seen = [];
  const cancels = ['mem.usage.container', 'heat.system'].map((name) =>
    metrics.subscribe({ name }, ({ value }) => seen.push(value)),
  );
  await clock.tickAsync(10_000);
  for (const cancel of cancels) cancel();
  await clock.tickAsync(60_000);
  t.deepEqual([rounds, seen.sort((a, b) => a - b)], [2, [1, 2, 40, 40]]);
  stop.abort();
  await running;
});
