import { appendFileSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { hasCode } from '../../src/errors/errors.js';
import { readIfPresent } from '../../src/host/files.js';
import { listProcesses } from '../../src/host/processes.js';
import { nativeProcesses } from '../support/leaks.js';
import type { Rig } from './rig.js';

type Heal = () => unknown;

export interface Fault {
  /** Faults with the same target take turns; others overlap. */
  target: string;
  /** It may keep a container from starting, or its end from being known. No other fault is an excuse for that. */
  isDestructive?: boolean;
  endsAgents?: boolean;
  /** Undefined if there was nothing to strike. */
  inject(): Heal | undefined | Promise<Heal | undefined>;
}

const KEEPERS_AT_ONCE = 3;

export function faultsOf(rig: Rig): Record<string, Fault> {
  const { cluster, registry, containerd, agents, sealed, supervisor, pidsCgroup } = rig;
  const agentPids = () => agents.map(({ pid }) => pid);
  const someKeepers = () => [agents[0], sealed].flatMap(({ root }) => keepersOf(root).slice(-KEEPERS_AT_ONCE));
  const stopAgents = (signal: NodeJS.Signals): Fault => ({
    target: 'agents',
    endsAgents: true,
    inject: () => outage({ stop: () => supervisor.stop(signal), start: () => supervisor.start() }),
  });
  const stalled = (program: string): Fault => ({ target: program, inject: () => stall(childrenNamed(program)) });

  return {
    'agents killed': stopAgents('SIGKILL'),
    'agents restarted': stopAgents('SIGTERM'),
    'agents stalled': { target: 'agents', inject: () => stall(agentPids()) },
    'keepers killed': { target: 'keepers', isDestructive: true, inject: () => kill(someKeepers()) },
    'keepers stalled': { target: 'keepers', inject: () => stall(someKeepers()) },
    'spawner killed': {
      target: 'keepers',
      isDestructive: true,
      inject: () => kill(childrenNamed('skiff-spawner', agents[0].pid)),
    },
    'containerd killed': {
      target: 'containerd',
      isDestructive: true,
      inject: () => outage({ stop: containerd.kill, start: containerd.start }),
    },
    'containerd stalled': stalled('containerd'),
    'registry killed': { target: 'docker-registry', inject: () => outage(registry) },
    'registry stalled': stalled('docker-registry'),
    'API server killed': { target: 'kube-apiserver', inject: () => outage(cluster) },
    'API server stalled': stalled('kube-apiserver'),
    'disk full': { target: 'disk', isDestructive: true, inject: () => fill(rig.disk) },
    'out of descriptors': { target: 'agents', isDestructive: true, inject: () => limitDescriptors(agentPids()) },
    'out of PIDs': {
      target: 'agents',
      isDestructive: true,
      inject: () => (pidsCgroup ? limitPids(pidsCgroup) : undefined),
    },
  };
}

async function outage(service: { stop(): Promise<unknown>; start(): Promise<void> }): Promise<Heal> {
  await service.stop();
  return () => service.start();
}

/** A workload looks like its keeper until it has been set up. To kill that one would be to kill the task itself. */
function keepersOf(root: string): number[] {
  const alike = nativeProcesses(root, 'skiff-keeper').map(({ pid }) => pid);
  return listProcesses()
    .filter(({ pid, parent }) => alike.includes(pid) && !alike.includes(parent))
    .map(({ pid }) => pid);
}

function childrenNamed(name: string, of = process.pid): number[] {
  return listProcesses()
    .filter(({ pid, parent }) => parent === of && readIfPresent(`/proc/${pid}/comm`)?.trim() === name)
    .map(({ pid }) => pid);
}

/** Gives those that were still there. */
function send(signal: NodeJS.Signals, pids: number[]): number[] {
  return pids.filter((pid) => {
    try {
      return process.kill(pid, signal);
    } catch (error) {
      if (hasCode(error, 'ESRCH')) return false;
      throw error;
    }
  });
}

function kill(pids: number[]): Heal | undefined {
  return send('SIGKILL', pids).length > 0 ? () => {} : undefined;
}

function stall(pids: number[]): Heal | undefined {
  const stalled = send('SIGSTOP', pids);
  return stalled.length > 0 ? () => send('SIGCONT', stalled) : undefined;
}

/** Takes all the room there is, and goes on taking what ending pods give back. */
function fill(disk: string): Heal {
  const [file, block] = [join(disk, 'filler'), Buffer.alloc(2 ** 20)];
  const topUp = () => {
    try {
      for (;;) appendFileSync(file, block);
    } catch (error) {
      if (!hasCode(error, 'ENOSPC')) throw error;
    }
  };
  topUp();
  const timer = setInterval(topUp, 50);
  return () => {
    clearInterval(timer);
    rmSync(file);
  };
}

function limitPids(cgroup: string): Heal {
  const limit = join(cgroup, 'pids.max');
  writeFileSync(limit, String(Math.floor(Number(readFileSync(join(cgroup, 'pids.current'), 'utf8')) * 0.9)));
  return () => writeFileSync(limit, 'max');
}

async function limitDescriptors(pids: number[]): Promise<Heal | undefined> {
  const setLimit = (pid: number, soft: number | string) => execa('prlimit', [`--pid=${pid}`, `--nofile=${soft}:`]);
  const usual = /^Max open files +(\d+)/m.exec(readFileSync('/proc/self/limits', 'utf8'))[1];
  // An agent that has died is the supervisor's to report.
  const limit = async (pid: number) => setLimit(pid, readdirSync(`/proc/${pid}/fd`).length - 2);
  const outcomes = await Promise.allSettled(pids.map(limit));
  if (outcomes.every(({ status }) => status === 'rejected')) return undefined;
  return () => Promise.allSettled(pids.map((pid) => setLimit(pid, usual)));
}
