// What an agent holds, and what its pods have left, once they are all gone.

import { readdirSync, readlinkSync } from 'node:fs';
import { json } from 'node:stream/consumers';
import { readIfPresent } from '../../src/host/files.js';
import { residentBytes } from '../../src/host/processes.js';
import { sleep } from '../../src/time/timers.js';
import type { TestAgent } from '../support/agent.js';
import { leftovers } from '../support/leaks.js';
import { waitForValue } from '../support/wait.js';
import type { Rig } from './rig.js';

export interface Footprint {
  /** Live objects after a full collection, without compiled code. */
  heapBytes: number;
  /** The same by kind of object, for finding what grew. */
  heapByKind?: Record<string, number>;
  residentBytes: number;
  /** Without TCP connections, of which a pool keeps as many as were last busy at once. */
  descriptors: number;
}

const LONGEST_REST_ROUNDS = 10;

/** Waits until the API server has had no new event for `quietMs`. An agent that never falls silent is measured anyway. */
export async function rest({ cluster }: Rig, quietMs: number): Promise<void> {
  const countEvents = async () => (await cluster.client.get<any>('/api/v1/events?limit=1')).metadata.remainingItemCount;
  for (let round = 0; round < LONGEST_REST_ROUNDS && quietMs > 0; round++) {
    const before = await countEvents();
    await sleep(quietMs);
    if ((await countEvents()) === before) return;
  }
}

export async function footprintOf(agent: TestAgent): Promise<Footprint> {
  const { snapshot, nodes, strings }: any = await json(await agent.control.stream('/debug/heap-snapshot'));
  const fields: string[] = snapshot.meta.node_fields;
  const [type, name, size] = ['type', 'name', 'self_size'].map((field) => fields.indexOf(field));
  const heapByKind: Record<string, number> = {};
  for (let at = 0; at < nodes.length; at += fields.length) {
    const typeName = snapshot.meta.node_types[type][nodes[at + type]];
    const kind = typeName.endsWith('string') ? 'string' : `${typeName} ${strings[nodes[at + name]]}`;
    if (typeName !== 'code') heapByKind[kind] = (heapByKind[kind] ?? 0) + nodes[at + size];
  }
  return {
    heapBytes: Object.values(heapByKind).reduce((sum, bytes) => sum + bytes),
    heapByKind,
    residentBytes: residentBytes(agent.pid),
    descriptors: countDescriptors(agent.pid),
  };
}

function countDescriptors(pid: number): number {
  const tables = ['tcp', 'tcp6'].map((table) => readIfPresent(`/proc/${pid}/net/${table}`) ?? '').join('');
  const connections = new Set(tables.split('\n').map((row) => `socket:[${row.trim().split(/ +/)[9]}]`));
  const isCounted = (descriptor: string) => {
    try {
      return !connections.has(readlinkSync(`/proc/${pid}/fd/${descriptor}`));
    } catch {
      return false; // Closed meanwhile.
    }
  };
  return readdirSync(`/proc/${pid}/fd`).filter(isCounted).length;
}

/** Whatever has not gone of its own accord within a generous time. */
export async function leaksOf(rig: Rig): Promise<string[]> {
  await waitForValue(() => listLeaks(rig), [], { seconds: 90, everyMs: 500 }).catch(() => {});
  return listLeaks(rig);
}

async function listLeaks({ agents, containerd, pidsCgroup }: Rig): Promise<string[]> {
  const ask = (call) => containerd.client.call(call, {}, { timeoutMs: 60_000 }) as Promise<any>;
  const inPidsCgroup = pidsCgroup ? readdirSync(pidsCgroup, { recursive: true, encoding: 'utf8' }) : [];
  const kinds = [
    ...agents.flatMap(({ root }) => Object.entries(leftovers(root))),
    ['cgroups', inPidsCgroup.filter((path) => /[0-9a-f]{32}$/.test(path))],
    ['sandboxes in containerd', (await ask('ListPodSandbox')).items.map(({ metadata }) => metadata.name)],
    ['containers in containerd', (await ask('ListContainers')).containers.map(({ id }) => id)],
  ] as [string, unknown[]][];
  return kinds.flatMap(([kind, items]) => items.map((item) => `${kind}: ${JSON.stringify(item)}`));
}
