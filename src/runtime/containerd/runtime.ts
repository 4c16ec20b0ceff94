import { mkdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import type { Duplex } from 'node:stream';
import type { Logger } from 'pino';
import { errorMessage, hasCode } from '../../errors/errors.js';
import type { Layout } from '../../host/layout.js';
import { runNative } from '../../host/native.js';
import { nativeProgram } from '../../host/package.js';
import { listWithParent } from '../../host/processes.js';
import type { ImageService } from '../../images/contract.js';
import { type DelegatedPulls, withDelegatedPulls } from '../../images/registry/delegated.js';
import type { ProcessStreams } from '../../streams/contract.js';
import { waitAtMost } from '../../time/timers.js';
import type { ContainerConfig, Resources, SandboxConfig } from '../config.js';
import {
  type Change,
  type CommandResult,
  type ContainerStats,
  type LogRotation,
  type Runtime,
  type RuntimeContainer,
  RuntimeError,
  type RuntimeInfo,
  type Sandbox,
} from '../contract.js';
import { CriClient } from '../cri/client.js';
import { unlessGone } from '../cri/errors.js';
import { toContainerConfig } from '../cri/messages/container.js';
import { parseInfo } from '../cri/messages/info.js';
import { toResources } from '../cri/messages/linux.js';
import { toSandboxConfig } from '../cri/messages/sandbox.js';
import { fromContainerStats } from '../cri/messages/stats.js';
import type { Received, RpcName, Sent } from '../cri/wire.js';
import { LogRotator } from '../log-rotator.js';
import { mountOverlays } from '../overlays.js';
import { adaptContainer, adaptSandbox, withImageUser, withRelabelling } from './adapt.js';
import type { CgroupDriver } from './cgroup-driver.js';
import { Commands } from './commands.js';
import { ContainerdImages } from './images.js';
import { Inventory } from './inventory.js';
import { LastExits } from './last-exits.js';
import { type Listed, OwnLists } from './lists.js';
import { LostExits } from './lost-exits.js';
import { POD_UID } from './marks.js';
import { retryOnCorruptCniCache } from './network-cache.js';
import { PodCgroups } from './pod-cgroups.js';
import { ContainerProcesses } from './processes.js';
import { type Profile, readProfile } from './profile.js';
import { PullRecords } from './pull-records.js';
import { findSandboxImage } from './sandbox-image.js';
import { SubPaths } from './sub-paths.js';
import { DEFAULT_TIMING, type Timing } from './timing.js';
import { Watcher } from './watcher.js';

/** As an OCI runtime spec lists one. */
interface Namespace {
  type: string;
  path?: string;
}

export interface ContainerdOptions {
  /** The runtime service's socket, as a path or as `unix://PATH`. */
  endpoint: string;
  /** The image service's socket, if it is another. */
  imageEndpoint?: string;
  /** Marks this agent's sandboxes, and must be the same after a restart. Those of other owners are never touched. */
  owner: string;
  /** Takes kubelet's pods and images for its own, and leaves containers as a returning kubelet needs them. */
  asKubelet?: boolean;
  /** Every `cgroupParent` that a sandbox may name, or may have had from kubelet. */
  podCgroupParents?: string[];
  /** containerd must see these folders at the same paths. */
  layout: Pick<Layout, 'state'>;
  logRotation: LogRotation;
  /** The node's own registry settings. */
  pulls?: DelegatedPulls;
  log: Logger;
  timing?: Partial<Timing>;
}

/** Drives containerd, or any other CRI runtime. It need not be running yet: `info` fails until it is. */
export class ContainerdRuntime implements Runtime {
  readonly name = 'containerd';
  readonly images: ImageService;
  readonly #owner: string;
  readonly #state: string;
  readonly #log: Logger;
  readonly #timing: Timing;
  readonly #client: CriClient;
  readonly #imageClient: CriClient;
  readonly #lists: OwnLists;
  readonly #inventory: Inventory;
  readonly #lostExits: LostExits;
  readonly #lastExits: LastExits | undefined;
  readonly #commands: Commands;
  readonly #podCgroups: PodCgroups;
  readonly #processes: ContainerProcesses;
  readonly #subPaths: SubPaths;
  readonly #rotator: LogRotator;
  readonly #watcher: Watcher;
  readonly #listeners = new Set<(change: Change) => void>();
  readonly #starts = new Set<Promise<unknown>>();
  #knownProfile: Profile | undefined;

  constructor({ endpoint, imageEndpoint, owner, layout, logRotation, log, ...options }: ContainerdOptions) {
    const timing = { ...DEFAULT_TIMING, ...options.timing };
    const client = new CriClient(endpoint);
    const lists = new OwnLists(client, owner, timing.readMs, options.asKubelet);
    this.#owner = owner;
    this.#state = layout.state;
    this.#log = log;
    this.#timing = timing;
    this.#client = client;
    this.#imageClient = imageEndpoint ? new CriClient(imageEndpoint) : client;
    this.#lists = lists;
    this.#inventory = new Inventory(client, lists, timing);
    this.#lostExits = new LostExits(client, timing, log);
    this.#lastExits = options.asKubelet ? new LastExits(lists) : undefined;
    this.#commands = new Commands(client, timing);
    this.#podCgroups = new PodCgroups(options.podCgroupParents, log);
    this.#processes = new ContainerProcesses(client, timing.readMs);
    this.#subPaths = new SubPaths(join(layout.state, 'sub-paths'));
    this.#rotator = new LogRotator(logRotation, (id) => this.reopenLog(id), log);
    const images = new ContainerdImages({
      client: this.#imageClient,
      timing,
      profile: () => this.#profile(),
      records: new PullRecords(layout.state),
      reconciles: true,
      collectsAll: options.asKubelet,
      findSandboxImage: () => findSandboxImage(client, timing.readMs),
    });
    this.images = withDelegatedPulls(images, options.pulls ?? {}, log);
    this.#watcher = new Watcher({
      client,
      lists,
      timing,
      log,
      onChange: (change) => this.#announce(change),
      onList: (all, gone) => this.#tidy(all, gone),
      onGap: () => this.#lostExits.runtimeMayHaveRestarted(),
    });
  }

  async info(): Promise<RuntimeInfo> {
    this.#knownProfile = await readProfile(this.#client, this.#timing.readMs);
    this.#watcher.heardFromRuntime();
    return this.#knownProfile.info;
  }

  async setPodCidrs(cidrs: string[]): Promise<void> {
    const runtimeConfig = { networkConfig: { podCidr: cidrs.join(',') } };
    await this.#client.call('UpdateRuntimeConfig', { runtimeConfig }, { timeoutMs: this.#timing.readMs });
  }

  async runSandbox(config: SandboxConfig): Promise<Sandbox> {
    if (config.overlays) await mountOverlays(config.overlays);
    const profile = await this.#profile();
    const adapted = adaptSandbox(config, this.#owner, await this.#podCgroups.make(config, profile));
    const request = { config: toSandboxConfig(adapted), runtimeHandler: config.runtimeHandler };
    // It may have to pull the pause image as well.
    const { podSandboxId } = await this.#act('RunPodSandbox', request, this.#timing.actionMs).catch(
      async (error: unknown) => {
        if (hasCode(error, 'Failed', 'Invalid', 'NotFound')) await this.#podCgroups.remove(config, profile);
        throw error;
      },
    );
    const sandbox = await this.#inventory.newSandbox(podSandboxId);
    if (!sandbox) throw new RuntimeError('NotFound', `sandbox ${podSandboxId} was removed as soon as it was made`);
    return sandbox;
  }

  async updateSandboxResources(id: string, resources: Resources): Promise<void> {
    const sandbox = await this.#findSandbox(id);
    if (!sandbox) throw new RuntimeError('NotFound', `there is no sandbox ${id}`);
    await this.#podCgroups.update(sandbox, resources, await this.#profile());
  }

  async stopSandbox(podSandboxId: string): Promise<void> {
    await this.#tearDown('StopPodSandbox', podSandboxId);
    this.#inventory.forget(podSandboxId);
  }

  async removeSandbox(podSandboxId: string): Promise<void> {
    const containers = this.#subPaths.inUse ? await this.#lists.containers({ podSandboxId }) : [];
    const sandbox = await this.#findSandbox(podSandboxId);
    if (!(await this.#lostExits.abandon(podSandboxId))) await this.#tearDown('RemovePodSandbox', podSandboxId);
    if (sandbox) await this.#podCgroups.remove(sandbox, await this.#profile());
    await this.#subPaths.release(containers);
  }

  async listSandboxes(podUid?: string): Promise<Sandbox[]> {
    const sandboxes = (await this.#inventory.sandboxes(podUid)).filter(({ id }) => !this.#lostExits.isHidden(id));
    for (const { id, pod } of sandboxes) this.#watcher.remember(id, pod.uid);
    return sandboxes;
  }

  async createContainer(podSandboxId: string, wanted: ContainerConfig, sandbox: SandboxConfig): Promise<string> {
    try {
      return await this.#create(podSandboxId, await withImageUser(wanted, this.images), sandbox);
    } catch (error) {
      // As under kubelet, a group name that the image lacks leaves the user's own group.
      if (!errorMessage(error).includes('no groups found')) throw error;
      return this.#create(podSandboxId, await withImageUser(wanted, this.images, { ignoreGroupName: true }), sandbox);
    }
  }

  async #create(podSandboxId: string, wanted: ContainerConfig, sandbox: SandboxConfig): Promise<string> {
    const profile = await this.#profile();
    if (wanted.logPath) mkdirSync(dirname(join(sandbox.logDirectory, wanted.logPath)), { recursive: true });
    const injectsCdi = wanted.cdiDevices?.length && !profile.cdi;
    const whole = injectsCdi ? await (await import('../cdi.js')).injectCdiDevices(wanted) : wanted;
    const hasPodCgroup = this.#podCgroups.holds(podSandboxId, sandbox, profile);
    const adapted = adaptContainer(whole, sandbox, this.#owner, profile, hasPodCgroup);
    const config = await this.#subPaths.bind(adapted);
    try {
      const { containerId } = await this.#act('CreateContainer', {
        podSandboxId,
        config: withRelabelling(toContainerConfig(config, sandbox), adapted.mounts, this.#state),
        sandboxConfig: toSandboxConfig(
          adaptSandbox(sandbox, this.#owner, this.#podCgroups.getParent(sandbox, profile)),
        ),
      });
      return containerId;
    } catch (error) {
      if (!hasCode(error, 'Timeout', 'Unavailable')) await this.#subPaths.release([config]);
      throw error;
    }
  }

  async startContainer(containerId: string): Promise<void> {
    const start = this.#act('StartContainer', { containerId });
    this.#starts.add(start);
    try {
      await start;
    } catch (error) {
      throw hasCode(error, 'Failed') ? new RuntimeError('StartFailed', errorMessage(error), { cause: error }) : error;
    } finally {
      this.#starts.delete(start);
    }
  }

  async stopContainer(containerId: string, graceSeconds: number): Promise<void> {
    const timeout = Math.ceil(graceSeconds);
    await this.#act('StopContainer', { containerId, timeout }, timeout * 1000).catch(unlessGone);
  }

  async removeContainer(containerId: string): Promise<void> {
    for (const id of (await this.#lastExits?.chooseRemovals(containerId)) ?? [containerId]) await this.#remove(id);
  }

  async #remove(containerId: string): Promise<void> {
    const containers = this.#subPaths.inUse ? await this.#lists.containers({ id: containerId }) : [];
    if (!(await this.#lostExits.abandon(containerId)))
      await this.#act('RemoveContainer', { containerId }).catch(unlessGone);
    await this.#subPaths.release(containers);
  }

  async listContainers(podUid?: string): Promise<RuntimeContainer[]> {
    const containers = (await this.#inventory.containers(podUid))
      .filter(({ id, sandboxId }) => !this.#lostExits.isHidden(id) && !this.#lostExits.isHidden(sandboxId))
      .filter(({ id }) => !this.#lastExits?.isHidden(id))
      .map((container) => this.#lostExits.corrected(container));
    for (const container of containers) {
      this.#watcher.remember(container.id, container.podUid);
      this.#rotator.track(container);
    }
    return containers;
  }

  async updateResources(containerId: string, resources: Resources): Promise<void> {
    try {
      await this.#act('UpdateContainerResources', { containerId, linux: toResources(resources) });
    } finally {
      this.#inventory.forget(containerId);
    }
  }

  async reopenLog(containerId: string): Promise<void> {
    await this.#client.call('ReopenContainerLog', { containerId }, { timeoutMs: this.#timing.readMs });
  }

  run(id: string, command: string[], timeoutSeconds: number, signal?: AbortSignal): Promise<CommandResult> {
    return this.#commands.run(id, command, timeoutSeconds, signal);
  }

  runHook(id: string, command: string[], signal: AbortSignal): Promise<Omit<CommandResult, 'stdout'>> {
    return this.#commands.runHook(id, command, signal);
  }

  exec(id: string, command: string[], streams: ProcessStreams, signal: AbortSignal): Promise<number> {
    return this.#commands.exec(id, command, streams, signal);
  }

  attach(id: string, streams: ProcessStreams, signal: AbortSignal): Promise<void> {
    return this.#commands.attach(id, streams, signal);
  }

  dial(sandboxId: string, port: number): Promise<Duplex> {
    return this.#commands.dial(sandboxId, port);
  }

  /** CRI cannot ask for a namespace without CNI, so the interface that CNI gave it is taken down. */
  async isolateNetwork(podSandboxId: string): Promise<string> {
    const request = { podSandboxId, verbose: true };
    const { info } = await this.#client.call('PodSandboxStatus', request, { timeoutMs: this.#timing.readMs });
    const { runtimeSpec } = parseInfo<{ runtimeSpec: { linux?: { namespaces?: Namespace[] } } }>(info.info);
    const path = runtimeSpec?.linux?.namespaces?.find(({ type }) => type === 'network')?.path;
    if (!path) throw new RuntimeError('Failed', `the runtime names no network namespace for sandbox ${podSandboxId}`);
    await runNative([nativeProgram('keeper'), 'isolate-network', path]);
    return path;
  }

  async listRootPids(podUid: string): Promise<number[]> {
    const pids: number[] = [];
    for (const { id, state } of await this.listContainers(podUid)) {
      const first = state.is === 'running' ? await this.#processes.find(id) : undefined;
      if (first) pids.push(...listWithParent(first.pid));
    }
    return pids;
  }

  async stats(podUid?: string): Promise<ContainerStats[]> {
    const filter = this.#lists.filter({ podUid });
    const { stats } = await this.#client.call('ListContainerStats', { filter }, { timeoutMs: this.#timing.readMs });
    const measured = stats.flatMap((each) => fromContainerStats(each) ?? []);
    // One container whose status cannot be had must not cost the others their figures.
    const cgroups = await Promise.all(measured.map(({ id }) => this.#processes.findCgroup(id).catch(() => undefined)));
    return measured.map((each, index) => ({ ...each, ...(cgroups[index] && { cgroup: cgroups[index] }) }));
  }

  async findCgroupDriver(): Promise<CgroupDriver> {
    return this.#podCgroups.getDriver(await this.#profile());
  }

  onChange(listener: (change: Change) => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  async close(): Promise<void> {
    this.#listeners.clear();
    await Promise.all([this.#watcher.stop(), this.#rotator.close()]);
    this.#client.close();
    this.#imageClient.close();
    // Calls under way outlive the client, but not the process, and containerd kills a container whose starter is gone.
    await waitAtMost(this.#timing.closeMs, undefined, Promise.allSettled(this.#starts));
  }

  async #profile(): Promise<Profile> {
    this.#knownProfile ??= await readProfile(this.#client, this.#timing.readMs);
    return this.#knownProfile;
  }

  async #findSandbox(id: string): Promise<Pick<Sandbox, 'pod' | 'runtimeHandler'> | undefined> {
    const [listed] = await this.#lists.sandboxes({ id });
    return listed?.metadata ? { pod: listed.metadata, runtimeHandler: listed.runtimeHandler } : undefined;
  }

  async #tearDown(name: 'StopPodSandbox' | 'RemovePodSandbox', podSandboxId: string): Promise<void> {
    await retryOnCorruptCniCache(podSandboxId, this.#log, () => this.#act(name, { podSandboxId }).catch(unlessGone));
  }

  /** Makes a call that changes something. `extraMs` is added to the usual deadline. */
  async #act<Name extends RpcName>(
    name: Name,
    request: Sent<`${Name}Request`>,
    extraMs = 0,
  ): Promise<Received<`${Name}Response`>> {
    try {
      return await this.#client.call(name, request, { timeoutMs: this.#timing.actionMs + extraMs });
    } catch (error) {
      // A reserved name or a start under way is an earlier call, perhaps an earlier agent's, that has yet to end.
      if (hasCode(error, 'Timeout', 'Unavailable', 'AlreadyExists', 'WrongState')) this.#watcher.expectChange();
      throw error;
    }
  }

  #announce(change: Change): void {
    if (change.id) this.#inventory.forget(change.id);
    else this.#knownProfile = undefined;
    for (const listener of this.#listeners) listener(change);
  }

  #tidy(all: Listed[], gone: string[]): void {
    for (const id of gone) {
      this.#rotator.forget(id);
      this.#lastExits?.forget(id);
    }
    const ids = new Set(all.map(({ id }) => id));
    this.#inventory.keepOnly(ids);
    this.#processes.keepOnly(ids);
    this.#subPaths.sweep(all, 5 * this.#timing.actionMs).catch((error) => this.#log.debug(errorMessage(error)));
    void this.#lostExits.review(all, ({ id, labels }) => this.#announce({ podUid: labels[POD_UID], id }));
  }
}
