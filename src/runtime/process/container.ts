import { mkdirSync } from 'node:fs';
import type { Socket } from 'node:net';
import { constants } from 'node:os';
import { join } from 'node:path';
import { publishFile } from '../../host/files.js';
import { removeTree } from '../../host/mounts.js';
import { bootId, killIfAlive, listProcesses, selectProcessTree } from '../../host/processes.js';
import type { Image } from '../../images/contract.js';
import { tryParseReference } from '../../images/reference.js';
import { applyResources } from '../cgroup-limits.js';
import type { ContainerConfig, Resources } from '../config.js';
import { type RunState, type RuntimeContainer, RuntimeError } from '../contract.js';
import { destroyCgroup, unenforcedLimits } from './cgroups.js';
import { type ContainerPlan, keeperDirectives, makeFolders } from './creation.js';
import { newId, type RuntimeDeps, undo } from './deps.js';
import { computeRunState, oomMessage } from './keeper/journal.js';
import { KeeperLink } from './keeper/link.js';
import { type Directive, encodeSpec, Frame, toRuntimeError } from './keeper/wire.js';
import { parseSignal } from './plan/command.js';
import { listUnenforced } from './plan/confinement.js';
import { getCgroup, recordFile, type Stored, writeRecord } from './records.js';
import type { ProcessSandbox } from './sandbox.js';

export interface ContainerRecord extends Stored {
  description: Omit<RuntimeContainer, 'state'>;
  stopSignal: number;
}

/** A container of the process runtime: a folder, and until its exit the keeper that lives in it. */
export class ProcessContainer {
  readonly record: ContainerRecord;
  readonly folder: string;
  readonly #deps: RuntimeDeps;
  readonly #link: KeeperLink;
  #state: RunState = { is: 'created' };
  #startAsked = false;
  /** The stop signal is sent once, however often the container is asked to stop. */
  #signalling: Promise<void> | undefined;

  static async create(deps: RuntimeDeps, sandbox: ProcessSandbox, config: ContainerConfig): Promise<ProcessContainer> {
    const id = newId();
    const folder = getFolder(deps, id);
    let container: ProcessContainer | undefined;
    mkdirSync(folder);
    try {
      const unpacked = await deps.layers.lease(config.image, id);
      const plan: ContainerPlan = {
        config,
        sandbox,
        folder,
        unpacked,
        givenFiles: (unpacked.layers.length === 0 && (await deps.listGivenFiles?.())) || [],
        logPath: config.logPath && sandbox.record.logDirectory && join(sandbox.record.logDirectory, config.logPath),
        cgroup: getCgroup(sandbox.record)?.child(id),
      };
      container = new ProcessContainer(deps, createRecord(id, plan, deps));
      await makeFolders(deps, plan);
      writeRecord(folder, container.record);
      const appArmor = config.security.appArmor
        ? await (await import('./apparmor.js')).prepareAppArmor(config.security, deps.isolation)
        : [];
      await container.#launch([...keeperDirectives(deps, plan), ...appArmor]);
      return container;
    } catch (error) {
      await undo(() => container?.remove() ?? discardContainer(deps, id));
      throw error;
    }
  }

  static async adopt(deps: RuntimeDeps, record: ContainerRecord): Promise<ProcessContainer> {
    const container = new ProcessContainer(deps, record);
    await container.#link.adopt();
    container.#readState();
    return container;
  }

  private constructor(deps: RuntimeDeps, record: ContainerRecord) {
    const { id, podUid } = record.description;
    this.record = record;
    this.folder = getFolder(deps, id);
    this.#deps = deps;
    this.#link = new KeeperLink(this.folder, {
      changed: () => {
        if (this.#readState()) deps.changed({ podUid, id });
      },
      lost: (seenAlive) => this.#killOrphans(seenAlive),
    });
  }

  get id(): string {
    return this.record.description.id;
  }

  get name(): string {
    return containerName(this.record.description);
  }

  get wasStarted(): boolean {
    return this.#link.journal.startingAt !== undefined;
  }

  get state(): RunState {
    return this.#state;
  }

  /** The PID of its first process, which means something only while it runs. */
  get pid(): number | undefined {
    return this.#link.journal.created?.pid;
  }

  describe(): RuntimeContainer {
    return { ...this.record.description, state: this.#state };
  }

  async start(): Promise<void> {
    const { journal } = this.#link;
    if (this.#startAsked || journal.startingAt || this.#state.is !== 'created')
      throw this.#wrongState('was started before');
    this.#startAsked = true;
    try {
      await this.#link.start();
    } catch (error) {
      this.#startAsked = false;
      throw error;
    }
    await this.#link.until(() => journal.startedAt !== undefined || journal.end !== undefined);
    if (journal.startedAt !== undefined) return;
    throw new RuntimeError(
      'StartFailed',
      journal.end && 'message' in journal.end ? journal.end.message : 'the container was killed before it started',
    );
  }

  async stop(graceSeconds: number): Promise<void> {
    if (this.#state.is === 'exited' || !this.#link.isFollowed) return;
    if (graceSeconds > 0) {
      this.#signalling ??= this.#link.tell(Frame.signal, String(this.record.stopSignal)).catch((error: unknown) => {
        this.#signalling = undefined;
        throw error;
      });
      await this.#signalling;
      await this.untilExited(graceSeconds * 1000);
    }
    if (!this.#link.journal.end) await this.#link.tell(Frame.signal, String(constants.signals.SIGKILL));
    await this.untilExited();
  }

  /** Resolves on exit, or after `timeoutMs`. */
  untilExited(timeoutMs?: number): Promise<void> {
    return this.#link.until(() => this.#link.journal.end !== undefined, timeoutMs);
  }

  async remove(): Promise<void> {
    await this.stop(0);
    if (this.#link.isFollowed) await this.#link.untilGone();
    const cgroup = getCgroup(this.record);
    if (cgroup) await destroyCgroup(cgroup);
    await discardContainer(this.#deps, this.id);
  }

  updateResources(resources: Resources): void {
    if (this.#state.is === 'exited') throw this.#wrongState('has exited');
    const { description } = this.record;
    const cgroup = getCgroup(this.record);
    const [unenforced] = unenforcedLimits(cgroup, resources);
    if (unenforced) throw new RuntimeError('Failed', `cannot change the container ${description.name}. ${unenforced}`);
    if (cgroup) applyResources(cgroup, resources);
    const given = Object.entries(resources).filter(([, value]) => value);
    description.resources = { ...description.resources, ...Object.fromEntries(given) };
    publishFile(recordFile(this.folder), JSON.stringify(this.record));
  }

  reopenLog(): Promise<void> {
    this.#mustRun();
    return this.#link.tell(Frame.reopenLog);
  }

  openSession(kind: 'exec' | 'attach', directives: Directive[]): Socket {
    this.#mustRun();
    return this.#link.open(Frame[kind], encodeSpec(directives));
  }

  close(): void {
    this.#link.close();
  }

  /** The failure, if any, that the container will end with when it is started. */
  get pendingFailure(): string | undefined {
    return this.#link.journal.created?.failure?.message;
  }

  async #launch(directives: Directive[]): Promise<void> {
    await this.#link.launch(await this.#deps.spawner.request(Frame.container, directives));
    // Nothing has run yet, so a shortage or an unknown user need not use up the container's one start.
    const failure = this.#link.journal.created?.failure;
    if (failure?.mayPass || failure?.message.startsWith("the image's /etc/")) throw toRuntimeError(failure);
  }

  /** Returns whether the state has changed. */
  #readState(): boolean {
    if (this.#state.is === 'exited') return false;
    const before = this.#state;
    this.#state = computeRunState(this.#link.journal, (ownLimit) =>
      oomMessage(
        ownLimit ? this.record.description.resources.memoryLimitBytes : undefined,
        getCgroup(this.record)?.child('..'),
      ),
    );
    return before.is !== 'created' || this.#state.is !== 'created';
  }

  /** The kernel kills a workload when its keeper dies, unless it has changed its user since. */
  async #killOrphans(seenAlive: boolean): Promise<string> {
    if (this.record.bootId !== bootId())
      return 'The machine restarted while the container ran, so its outcome is unknown.';
    const first = this.#link.journal.created;
    const cgroup = getCgroup(this.record);
    if (cgroup) {
      await destroyCgroup(cgroup);
    } else if (first) {
      // Its PID may have passed to a stranger, unless the process is the same or the keeper died this instant.
      const processes = listProcesses();
      const isOurs =
        seenAlive || processes.some(({ pid, startTicks }) => pid === first.pid && startTicks === first.startTicks);
      for (const { pid } of selectProcessTree(processes, ({ session }) => isOurs && session === first.pid))
        killIfAlive(pid);
    }
    return "The container's keeper process was killed, and the container with it, so its outcome is unknown.";
  }

  #mustRun(): void {
    if (this.#state.is !== 'running') throw this.#wrongState('is not running');
  }

  #wrongState(predicate: string): RuntimeError {
    return new RuntimeError('WrongState', `the container ${this.record.description.name} ${predicate}`);
  }
}

/** No two containers of a pod have the same. */
export function containerName({ name, attempt }: Pick<ContainerConfig, 'name' | 'attempt'>): string {
  return `${name} (attempt ${attempt})`;
}

/** Removes the files of a container that has no process. The folder goes last, as the reminder to do this. */
export async function discardContainer(deps: RuntimeDeps, id: string): Promise<void> {
  await deps.layers.release(id);
  await removeTree(getFolder(deps, id));
}

function getFolder(deps: RuntimeDeps, id: string): string {
  return join(deps.folder, 'containers', id);
}

function createRecord(
  id: string,
  { config, sandbox, unpacked: { image }, logPath, cgroup }: ContainerPlan,
  { isolation }: RuntimeDeps,
): ContainerRecord {
  const { name, attempt, imageName, labels, annotations, mounts, resources } = config;
  return {
    version: 1,
    bootId: bootId(),
    cgroup,
    stopSignal: parseSignal(config.stopSignal || image.config.StopSignal || 'SIGTERM'),
    description: {
      id,
      name,
      attempt,
      imageName,
      labels,
      annotations,
      mounts,
      resources,
      logPath,
      sandboxId: sandbox.record.id,
      podUid: sandbox.record.pod.uid,
      imageId: image.id,
      imageRef: getDigestName(image, imageName),
      createdAt: Date.now(),
      unenforced: [...unenforcedLimits(cgroup, resources), ...listUnenforced(isolation, config)],
    },
  };
}

/** One image may have come from several repositories; the one that the pod names is preferred. */
function getDigestName(image: Image, imageName: string): string {
  const repository = image.digests.length > 1 ? tryParseReference(imageName)?.name : undefined;
  return image.digests.find((name) => name.startsWith(`${repository}@`)) ?? image.digests[0] ?? image.id;
}
