import { type Cgroup, ownCgroup } from '../../host/cgroups.js';
import { readIfPresent } from '../../host/files.js';
import type { CriClient } from '../cri/client.js';
import { unlessGone } from '../cri/errors.js';

/** Finds running containers on this machine. CRI tells only a PID, in a container's verbose status. */
export class ContainerProcesses {
  readonly #client: CriClient;
  readonly #timeoutMs: number;
  /** By container ID. A container never changes its cgroup. */
  readonly #cgroups = new Map<string, Cgroup | undefined>();

  constructor(client: CriClient, timeoutMs: number) {
    this.#client = client;
    this.#timeoutMs = timeoutMs;
  }

  /** Its first process and that one's cgroup path. Undefined if it has ended or cannot be seen from here. */
  async find(containerId: string): Promise<{ pid: number; cgroupPath: string } | undefined> {
    const status = await this.#client
      .call('ContainerStatus', { containerId, verbose: true }, { timeoutMs: this.#timeoutMs })
      .catch(unlessGone);
    const { pid }: { pid?: number } = JSON.parse(status?.info.info ?? '{}');
    // The number names another process if the agent is not in containerd's PID namespace.
    const lines = (pid && readIfPresent(`/proc/${pid}/cgroup`)) || '';
    const line = lines.split('\n').find((each) => each.includes(containerId));
    if (!pid || !line) return undefined;
    // The process may have moved into a cgroup of its own making, as systemd does.
    const steps = line.slice(line.indexOf('/')).split('/');
    return { pid, cgroupPath: steps.slice(0, steps.findIndex((step) => step.includes(containerId)) + 1).join('/') };
  }

  /** Undefined if it is outside the part of the cgroup tree that the agent sees. */
  async findCgroup(containerId: string): Promise<Cgroup | undefined> {
    if (this.#cgroups.has(containerId)) return this.#cgroups.get(containerId);
    const path = (await this.find(containerId))?.cgroupPath;
    const cgroup = path && !path.startsWith('/..') ? ownCgroup(path) : undefined;
    this.#cgroups.set(containerId, cgroup);
    return cgroup;
  }

  keepOnly(ids: ReadonlySet<string>): void {
    for (const id of this.#cgroups.keys()) if (!ids.has(id)) this.#cgroups.delete(id);
  }
}
