// Trees that stand for /proc and /sys.
import { temporaryFolder } from '../support/folders.js';

export const GiB = 2 ** 30;

const PROC = {
  'proc/meminfo':
    'MemTotal:       16777216 kB\nMemFree:         4194304 kB\nMemAvailable:    8388608 kB\nCached:          1048576 kB\n',
  'proc/vmstat': 'pgsteal_kswapd 7\npgsteal_direct 100\n',
  // Pages of 64 KiB.
  'proc/self/status': 'VmPeak:\t  256000 kB\nVmSize:\t   64000 kB\n',
  'proc/self/statm': '1000 200 100 1 0 300 0\n',
  'proc/loadavg': '0.50 0.25 0.10 1/100 4242\n',
};

export function kernelOf(files: Record<string, string>) {
  const root = temporaryFolder({ ...PROC, ...files });
  return { root, proc: `${root}/proc`, sys: `${root}/sys` };
}

/** Two sockets of two cores with two threads each, numbered as Intel does, and a NUMA node for each socket. */
export function twoSockets() {
  const files = {
    'proc/cpuinfo': 'processor\t: 0\nmodel name\t: Test CPU\nflags\t\t: fpu avx avx2 avx512f avx512dq aes\n',
    'sys/devices/system/cpu/online': '0-7\n',
    'sys/devices/system/node/online': '0-1\n',
    'sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages': '16\n',
    'sys/block/sda/size': '2097152\n',
    'sys/block/sda/stat': '     10 0 100 0 10 0 200 0 0 50 0\n',
    'sys/block/loop0/size': '8\n',
    'sys/class/net/ens1/operstate': 'up\n',
    'sys/class/net/ens1/speed': '25000\n',
    'sys/class/net/ens1/device/numa_node': '1\n',
    'sys/class/net/ens1/device/enable': '1\n',
    'sys/class/net/ens2/speed': '-1\n',
    'sys/class/net/ens2/device/numa_node': '-1\n',
    'sys/class/net/ens2/device/enable': '0\n',
    'sys/class/net/veth1/speed': '10000\n',
  };
  const cpusOf = ['0-1,4-5', '2-3,6-7'];
  for (let cpu = 0; cpu < 8; cpu++) {
    const [folder, core] = [`sys/devices/system/cpu/cpu${cpu}`, cpu % 4];
    files[`${folder}/topology/physical_package_id`] = `${core >> 1}\n`;
    files[`${folder}/topology/core_id`] = `${core % 2}\n`;
    files[`${folder}/topology/thread_siblings_list`] = `${core},${core + 4}\n`;
    const cache = { level: '3', type: 'Unified', size: '32768K', shared_cpu_list: cpusOf[core >> 1] };
    for (const [name, text] of Object.entries(cache)) files[`${folder}/cache/index3/${name}`] = `${text}\n`;
  }
  for (const node of [0, 1]) {
    files[`sys/devices/system/node/node${node}/cpulist`] = `${cpusOf[node]}\n`;
    files[`sys/devices/system/node/node${node}/meminfo`] =
      `Node ${node} MemTotal:        8388608 kB\nNode ${node} MemFree:         ${(node + 1) * 1048576} kB\n`;
  }
  return kernelOf(files);
}
