// What a soak runs on: a control plane, a registry, containerd, an agent for each runtime, and a sealed one.
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync } from 'node:fs';
import { basename, join } from 'node:path';
import { ownCgroup } from '../../src/host/cgroups.js';
import { sleep } from '../../src/time/timers.js';
import { TestAgent } from '../support/agent.js';
import { startContainerd } from '../support/containerd.js';
import { startControlPlane } from '../support/control-plane.js';
import { temporaryFolder, writeFiles } from '../support/folders.js';
import { busyboxImage } from '../support/images.js';
import { watchPods } from '../support/pod-watch.js';
import { startRegistry } from '../support/registry.js';
import { nodeIp } from '../support/sandbox.js';
import { waitFor } from '../support/wait.js';
import { INPUT } from './verdict.js';

export type Rig = Awaited<ReturnType<typeof startRig>>;

const DISK_KIB = 64 * 1024;
/** A pod's logs and receipt outlive it. */
const DISK_KIB_PER_POD = 24;

export async function startRig(podCount: number, progress: (line: string) => void) {
  const [cluster, registry, containerd] = await Promise.all([startControlPlane(), startRegistry(), startContainerd()]);
  const image = await registry.push('soak/task:1', busyboxImage());
  const pods = await watchPods(cluster, await cluster.namespace());
  const disk = temporaryFolder();
  execFileSync('mount', ['-t', 'tmpfs', '-o', `size=${DISK_KIB + podCount * DISK_KIB_PER_POD}k`, 'soak', disk]);
  const pidsCgroup = makePidsCgroup(basename(disk));

  const dataDir = join(disk, 'data');
  writeFiles(dataDir, { input: INPUT });
  const agentFor = (kind: string) => {
    const settings = JSON.stringify({
      // With no thresholds, pods meet the shortages instead of being refused.
      node: { name: kind, ip: nodeIp, pressure: { disk: '0%', inodes: '0%', pids: '0%' } },
      cluster: { kubeconfig: cluster.node(kind).kubeconfig },
      runtime: { kind: kind === 'sealed' ? 'process' : kind, containerd: containerd.endpoint },
      policy: kind === 'sealed' ? { sealed: true, dataDir } : undefined,
    });
    return new TestAgent(['--config', join(temporaryFolder({ settings }), 'settings')], {
      root: join(disk, kind),
      launcher: pidsCgroup ? ['sh', '-c', 'echo $$ >"$0/cgroup.procs" && exec "$@"', pidsCgroup] : [],
    });
  };
  const agents = await Promise.all(['process', 'containerd', 'sealed'].map((kind) => agentFor(kind).start()));
  const sealed = agents[2];
  const approval = await sealed.cli('approve', '--yes', '--images', image, '--read', '.', '--create', '.');
  if (approval.failed) throw new Error(String(approval.stderr));
  const supervisor = supervise(agents, progress);

  return {
    cluster,
    registry,
    containerd,
    image,
    pods,
    /** Holds the agents' root folders. */
    disk,
    /** Holds the agents, their keepers and their workloads. */
    pidsCgroup,
    agents,
    sealed,
    /** The sealed node's. */
    dataDir,
    supervisor,
    async close() {
      pods.close();
      await supervisor.stop('SIGTERM');
      await containerd.close();
      await Promise.all([registry.close(), cluster.close()]);
    },
  };
}

/** Undefined where the sandbox has no such controller. */
function makePidsCgroup(name: string): string | undefined {
  const folder = ownCgroup()?.child(name).folders.pids;
  if (!folder) return undefined;
  mkdirSync(folder);
  return existsSync(join(folder, 'pids.max')) ? folder : undefined;
}

/** Starts an agent again when it ends unasked, as a service manager would, and keeps the end of its log. */
function supervise(agents: TestAgent[], progress: (line: string) => void) {
  const crashes: string[] = [];
  let shift = new AbortController();

  async function guard(agent: TestAgent, signal: AbortSignal) {
    for (let code = await agent.exited(); !signal.aborted; code = await agent.exited()) {
      crashes.push(`the ${basename(agent.root)} agent ended by itself (${code}):\n${agent.output().slice(-1500)}`);
      progress(crashes.at(-1));
      await sleep(500, signal);
      if (!signal.aborted) agent.launch();
    }
  }
  const guardAll = () => {
    for (const agent of agents) void guard(agent, shift.signal);
  };
  const stop = (signal: NodeJS.Signals) => {
    shift.abort();
    return Promise.all(agents.map((agent) => agent.stop(signal)));
  };

  guardAll();
  return {
    crashes,
    stop,
    /** Resolves once they answer. They are not ready until the rest of the rig is. */
    async start() {
      shift = new AbortController();
      for (const agent of agents) agent.launch();
      guardAll();
      await waitFor('the agents to answer', () => Promise.all(agents.map((agent) => agent.status())), { everyMs: 100 });
    },
  };
}
