import { existsSync, readdirSync } from 'node:fs';
import type { Logger } from 'pino';
import { errorMessage } from '../../errors/errors.js';
import { rethrowIfExhausted } from '../../errors/exhaustion.js';
import { listIfPresent } from '../../host/files.js';
import { hasLimits } from '../cgroup-limits.js';
import type { Resources, SandboxConfig } from '../config.js';
import { type CgroupDriver, createCgroupDriver } from './cgroup-driver.js';
import type { Profile } from './profile.js';

type PodSandbox = Pick<SandboxConfig, 'pod' | 'runtimeHandler'>;

interface PodCgroup {
  driver: CgroupDriver;
  path: string;
  /** In the memory hierarchy. */
  folder: string;
}

/** Beside containerd's other containers, so that all share the processors by their requests. */
const DEFAULT_PARENTS = { cgroupfs: '/k8s.io', systemd: '/skiff' };

/**
 * CRI leaves a pod's cgroup, and so its limits, to the client. A pod gets `PARENT/pod<UID>` if it has limits or its
 * sandbox names a parent. Nothing is recorded: a later agent finds the cgroup by its name.
 */
export class PodCgroups {
  readonly #parents: string[] | undefined;
  readonly #log: Logger;
  readonly #drivers = new Map<boolean, CgroupDriver>();

  /** `parents` are all that a sandbox's `cgroupParent` may be. */
  constructor(parents: string[] | undefined, log: Logger) {
    this.#parents = parents;
    this.#log = log;
  }

  /**
   * Gives the sandbox's `cgroup_parent`. A pod that asked for no parent runs without a cgroup where none can be made,
   * as when the agent has a container of its own; {@link holds} then says so.
   */
  async make(config: SandboxConfig, profile: Profile): Promise<string | undefined> {
    const { pod, cgroupParent, resources = {} } = config;
    const { driver, defaultParent } = this.#choose(config, profile);
    // `agent cri` takes paths from a cgroup of its own.
    if (profile.name === 'skiff' || !(cgroupParent || hasLimits(resources))) return this.getParent(config, profile);
    const path = `${cgroupParent ?? defaultParent}/pod${pod.uid}`;
    try {
      await driver.apply(path, resources);
      return driver.toCriParent(path);
    } catch (error) {
      rethrowIfExhausted(error);
      if (cgroupParent) throw error;
      this.#log.warn(`cannot limit the pod ${pod.namespace}/${pod.name} as a whole: ${errorMessage(error)}`);
      await this.remove(config, profile);
      return this.getParent(config, profile);
    }
  }

  /** The `cgroup_parent` of a sandbox's containers. systemd's driver insists on a slice. */
  getParent(sandbox: PodSandbox, profile: Profile): string | undefined {
    const { driver, defaultParent, isSystemd } = this.#choose(sandbox, profile);
    const path = this.#find(sandbox, profile)?.path ?? (isSystemd ? defaultParent : undefined);
    return path && driver.toCriParent(path);
  }

  /** Whether the runtime has put the sandbox in the pod's cgroup. It has not if it sees another cgroup tree. */
  holds(sandboxId: string, sandbox: PodSandbox, profile: Profile): boolean {
    const folder = this.#find(sandbox, profile)?.folder;
    return folder !== undefined && listIfPresent(folder).some((name) => name.includes(sandboxId));
  }

  /** That of the default runtime handler. */
  getDriver(profile: Profile): CgroupDriver {
    return this.#choose({}, profile).driver;
  }

  /** Does nothing for a pod that has no cgroup. */
  async update(sandbox: PodSandbox, resources: Resources, profile: Profile): Promise<void> {
    const cgroup = this.#find(sandbox, profile);
    await cgroup?.driver.apply(cgroup.path, resources);
  }

  /** Leaves it if another sandbox of the pod is in it. An empty cgroup that stays does no harm, so this never fails. */
  async remove(sandbox: PodSandbox, profile: Profile): Promise<void> {
    try {
      const cgroup = this.#find(sandbox, profile);
      if (!cgroup || readdirSync(cgroup.folder, { withFileTypes: true }).some((entry) => entry.isDirectory())) return;
      await cgroup.driver.remove(cgroup.path);
    } catch (error) {
      this.#log.warn(
        `cannot remove the cgroup of pod ${sandbox.pod.namespace}/${sandbox.pod.name}: ${errorMessage(error)}`,
      );
    }
  }

  #find(sandbox: PodSandbox, profile: Profile): PodCgroup | undefined {
    const { driver, defaultParent } = this.#choose(sandbox, profile);
    for (const parent of [...(this.#parents ?? []), defaultParent]) {
      const path = `${parent}/pod${sandbox.pod.uid}`;
      const folder = driver.locate(path)?.folders.memory;
      if (folder && existsSync(folder)) return { driver, path, folder };
    }
    return undefined;
  }

  #choose(
    { runtimeHandler }: Partial<PodSandbox>,
    profile: Profile,
  ): { driver: CgroupDriver; defaultParent: string; isSystemd: boolean } {
    const isSystemd = profile.handler(runtimeHandler).systemdCgroups;
    const driver = this.#drivers.get(isSystemd) ?? createCgroupDriver(isSystemd);
    this.#drivers.set(isSystemd, driver);
    return { driver, defaultParent: DEFAULT_PARENTS[isSystemd ? 'systemd' : 'cgroupfs'], isSystemd };
  }
}
