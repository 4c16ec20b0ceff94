import type { Duplex } from 'node:stream';
import { errorMessage, hasCode } from '../../errors/errors.js';
import { isResourceExhausted } from '../../errors/exhaustion.js';
import { packageVersion } from '../../host/package.js';
import { listWithParent } from '../../host/processes.js';
import type { LayerStore } from '../../images/contract.js';
import type { ProcessStreams } from '../../streams/contract.js';
import { applyResources } from '../cgroup-limits.js';
import type { ContainerConfig, Resources, SandboxConfig } from '../config.js';
import type { IsolationGaps } from '../contract.js';
import {
  type Change,
  type CommandResult,
  type ContainerStats,
  type Runtime,
  type RuntimeContainer,
  RuntimeError,
  type RuntimeInfo,
  type Sandbox,
  type StatsOptions,
} from '../contract.js';
import { containerName, ProcessContainer } from './container.js';
import type { RuntimeDeps } from './deps.js';
import { Inventory } from './inventory.js';
import { findGaps } from './isolation.js';
import { collectResult, pipeSession } from './keeper/sessions.js';
import { processDirectives } from './plan/command.js';
import { getCgroup } from './records.js';
import { recover } from './recovery.js';
import { ProcessSandbox, sandboxName } from './sandbox.js';
import { collectStats } from './stats.js';

/** Runs containers as isolated processes, with no daemon: a keeper per container, and a holder per sandbox. */
export class ProcessRuntime implements Runtime {
  readonly name = 'skiff';
  readonly images: LayerStore;
  readonly #deps: RuntimeDeps;
  readonly #limitations: string[];
  readonly #sandboxes = new Inventory<ProcessSandbox>('sandbox');
  readonly #containers = new Inventory<ProcessContainer>('container');
  readonly #listeners = new Set<(change: Change) => void>();
  #gaps: IsolationGaps | undefined;

  constructor(parts: Omit<RuntimeDeps, 'layers' | 'changed'>, images: LayerStore, limitations: string[]) {
    this.images = images;
    this.#deps = { ...parts, layers: images, changed: (change) => this.#announce(change) };
    this.#limitations = limitations;
  }

  /** Takes up the sandboxes and containers of earlier agents. */
  async recover(): Promise<void> {
    const { sandboxes, containers } = await recover(this.#deps);
    for (const sandbox of sandboxes) this.#sandboxes.put(sandbox.record.pod.uid, sandbox.name, sandbox);
    for (const container of containers) {
      this.#containers.put(container.record.description.podUid, container.name, container);
    }
  }

  async info(): Promise<RuntimeInfo> {
    const { network, isolation } = this.#deps;
    return {
      version: packageVersion(),
      networkNotReady: network?.notReady(),
      podNetworks: network !== undefined,
      isolation: isolation.name,
      limitations: this.#limitations,
      gaps: (this.#gaps ??= await findGaps(isolation)),
    };
  }

  /** Bounds all pods together, so that they cannot starve the agent. */
  limitPods(resources: Resources): void {
    if (this.#deps.cgroups) applyResources(this.#deps.cgroups.pods, resources);
  }

  async runSandbox(config: SandboxConfig): Promise<Sandbox> {
    const sandbox = await this.#sandboxes.add(config.pod.uid, sandboxName(config), () =>
      withErrorCode(ProcessSandbox.run(this.#deps, config)),
    );
    this.#announce({ podUid: config.pod.uid, id: sandbox.id });
    return sandbox.describe();
  }

  async updateSandboxResources(id: string, resources: Resources): Promise<void> {
    const { record } = this.#sandboxes.get(id);
    const cgroup = getCgroup(record);
    if (cgroup && record.ownCgroup) applyResources(cgroup, resources);
  }

  async stopSandbox(id: string): Promise<void> {
    const sandbox = this.#sandboxes.find(id);
    await sandbox?.stop(() => Promise.all(this.#listContainersIn(sandbox).map((container) => container.stop(0))));
  }

  async removeSandbox(id: string): Promise<void> {
    const sandbox = this.#sandboxes.find(id);
    if (!sandbox) return;
    await this.stopSandbox(id);
    await Promise.all(this.#listContainersIn(sandbox).map((container) => this.removeContainer(container.id)));
    await withErrorCode(sandbox.remove());
    this.#sandboxes.delete(id);
    this.#announce({ podUid: sandbox.record.pod.uid, id });
  }

  async listSandboxes(podUid?: string): Promise<Sandbox[]> {
    return this.#sandboxes.list(podUid).map((sandbox) => sandbox.describe());
  }

  async createContainer(sandboxId: string, wanted: ContainerConfig): Promise<string> {
    const config = wanted.cdiDevices?.length ? await (await import('../cdi.js')).injectCdiDevices(wanted) : wanted;
    const sandbox = this.#sandboxes.get(sandboxId);
    const podUid = sandbox.record.pod.uid;
    const stopped = (): RuntimeError =>
      new RuntimeError('WrongState', `the sandbox of pod ${sandbox.record.pod.name} has stopped`);
    if (!sandbox.ready) throw stopped();
    if (typeof config.pidNamespace === 'object') this.#containers.get(config.pidNamespace.target);

    const make = (): Promise<ProcessContainer> => withErrorCode(ProcessContainer.create(this.#deps, sandbox, config));
    const { id } = await this.#containers.add(podUid, containerName(config), make);
    if (!sandbox.ready) {
      await this.removeContainer(id);
      throw stopped();
    }
    this.#announce({ podUid, id });
    return id;
  }

  async startContainer(id: string): Promise<void> {
    await this.#containers.get(id).start();
  }

  async stopContainer(id: string, graceSeconds: number): Promise<void> {
    await this.#containers.find(id)?.stop(graceSeconds);
  }

  async removeContainer(id: string): Promise<void> {
    const container = this.#containers.find(id);
    if (!container) return;
    await withErrorCode(container.remove());
    this.#containers.delete(id);
    this.#announce({ podUid: container.record.description.podUid, id });
  }

  async listContainers(podUid?: string): Promise<RuntimeContainer[]> {
    return this.#containers.list(podUid).map((container) => container.describe());
  }

  async updateResources(id: string, resources: Resources): Promise<void> {
    this.#containers.get(id).updateResources(resources);
  }

  async reopenLog(id: string): Promise<void> {
    await this.#containers.get(id).reopenLog();
  }

  async run(id: string, command: string[], timeoutSeconds: number, signal?: AbortSignal): Promise<CommandResult> {
    const session = this.#containers.get(id).openSession('exec', processDirectives(command, { tty: false }));
    return collectResult(session, timeoutSeconds, signal);
  }

  async runHook(id: string, command: string[], signal: AbortSignal): Promise<CommandResult> {
    const directives = processDirectives(command, { tty: false });
    return collectResult(this.#containers.get(id).openSession('exec', [...directives, ['hook']]), 0, signal);
  }

  async exec(id: string, command: string[], streams: ProcessStreams, signal: AbortSignal): Promise<number> {
    return pipeSession(
      this.#containers.get(id).openSession('exec', processDirectives(command, streams)),
      streams,
      signal,
    );
  }

  async attach(id: string, streams: ProcessStreams, signal: AbortSignal): Promise<void> {
    try {
      await pipeSession(
        this.#containers.get(id).openSession('attach', processDirectives([], streams)),
        streams,
        signal,
      );
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  }

  async dial(sandboxId: string, port: number): Promise<Duplex> {
    return this.#sandboxes.get(sandboxId).dial(port);
  }

  async isolateNetwork(sandboxId: string): Promise<string> {
    const { networkPath, record } = this.#sandboxes.get(sandboxId);
    if (!networkPath) throw new RuntimeError('WrongState', `the sandbox of pod ${record.pod.name} has stopped`);
    return networkPath;
  }

  async listRootPids(podUid: string): Promise<number[]> {
    const running = this.#containers.list(podUid).filter(({ state }) => state.is === 'running');
    // Where the containers share their PIDs, orphans pass to the holder.
    const holders = this.#sandboxes.list(podUid).flatMap(({ pid }) => pid ?? []);
    return [...running.flatMap(({ pid }) => (pid ? listWithParent(pid) : [])), ...holders];
  }

  async stats(podUid?: string, options?: StatsOptions): Promise<ContainerStats[]> {
    return collectStats(
      this.#containers.list(podUid).filter((container) => container.state.is === 'running'),
      options,
    );
  }

  onChange(listener: (change: Change) => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  async close(): Promise<void> {
    const sandboxes = this.#sandboxes.list();
    for (const item of [...this.#containers.list(), ...sandboxes]) item.close();
    await this.#deps.spawner.close();
    if (sandboxes.length === 0) this.#deps.cgroups?.release();
  }

  #listContainersIn({ record }: ProcessSandbox): ProcessContainer[] {
    return this.#containers
      .list(record.pod.uid)
      .filter((container) => container.record.description.sandboxId === record.id);
  }

  #announce(change: Change): void {
    for (const listener of this.#listeners) listener(change);
  }
}

/** Gives the errors of the file system and the image store the contract's codes. */
async function withErrorCode<T>(work: Promise<T>): Promise<T> {
  try {
    return await work;
  } catch (error) {
    if (error instanceof RuntimeError) throw error;
    const code = hasCode(error, 'NotFound') ? 'NotFound' : 'Failed';
    throw new RuntimeError(isResourceExhausted(error) ? 'Unavailable' : code, errorMessage(error), { cause: error });
  }
}
