import { readIfPresent } from '../../src/host/files.js';
import { listProcesses } from '../../src/host/processes.js';
import { sleep } from '../../src/time/timers.js';
import { waitFor } from '../support/wait.js';

/** What every lasting pod runs. */
export const WORKLOAD = ['sleep', '86400'];

const QUIET_MS_PER_S = 30;

export type Overhead = ReturnType<typeof meterOverhead>;

/**
 * Meters what a node costs: every process that appears in the sandbox from now on, except the workloads. That is
 * kubelet, containerd, shims and pause processes for one node, and the agent and its keepers for the other.
 */
export function meterOverhead() {
  const earlier = new Set(listProcesses().map(({ pid, startTicks }) => `${pid} ${startTicks}`));
  const isWorkload = (pid: number) => readIfPresent(`/proc/${pid}/cmdline`) === `${WORKLOAD.join('\0')}\0`;
  const processes = () =>
    listProcesses().filter(({ pid, startTicks }) => !earlier.has(`${pid} ${startTicks}`) && !isWorkload(pid));
  const cpuMs = () => processes().reduce((sum, { cpuUsageNs }) => sum + cpuUsageNs / 1e6, 0);

  async function cpuMsPerSecond(seconds: number) {
    const [before, since] = [cpuMs(), performance.now()];
    await sleep(seconds * 1000);
    return (cpuMs() - before) / ((performance.now() - since) / 1000);
  }

  return {
    /** Proportional set sizes, so that a shared page counts once. */
    memoryMb: () => processes().reduce((sum, { pid }) => sum + proportionalKb(pid), 0) / 1024,
    cpuMs,
    cpuMsPerSecond,
    untilQuiet: () =>
      waitFor('the node to be quiet', async () => (await cpuMsPerSecond(2)) < QUIET_MS_PER_S, { seconds: 300 }),
  };
}

function proportionalKb(pid: number): number {
  return Number(/^Pss:\s+(\d+)/m.exec(readIfPresent(`/proc/${pid}/smaps_rollup`) ?? '')?.[1] ?? 0);
}
