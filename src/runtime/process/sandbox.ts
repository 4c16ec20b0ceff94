import { mkdirSync } from 'node:fs';
import { mkdir } from 'node:fs/promises';
import { hostname } from 'node:os';
import { join } from 'node:path';
import type { Duplex } from 'node:stream';
import { publishFile } from '../../host/files.js';
import { removeTree } from '../../host/mounts.js';
import { bootId } from '../../host/processes.js';
import type { SandboxConfig } from '../config.js';
import { RuntimeError, type Sandbox } from '../contract.js';
import { mountOverlays } from '../overlays.js';
import { destroyCgroup } from './cgroups.js';
import { newId, type RuntimeDeps, undo } from './deps.js';
import { KeeperLink } from './keeper/link.js';
import { awaitDialled } from './keeper/sessions.js';
import { Frame } from './keeper/wire.js';
import { holderDirectives, holdsOverlays } from './plan/holder.js';
import { writeEtcFiles } from './plan/mounts.js';
import { getCgroup, recordFile, type Stored, writeRecord } from './records.js';

export interface SandboxRecord extends Stored, Omit<Sandbox, 'ready'> {
  hostname: string;
  logDirectory: string;
  /** Whether CNI gives it its network. */
  ownNetwork: boolean;
  /** Where keepers attach the overlays that its holder has mounted. */
  overlayFolder?: string;
  /** Whether `cgroup`, in which its containers' are made, is its alone. */
  ownCgroup: boolean;
}

/** A sandbox of the process runtime: a folder, and the holder that lives in it. */
export class ProcessSandbox {
  readonly record: SandboxRecord;
  readonly folder: string;
  readonly #deps: RuntimeDeps;
  readonly #link: KeeperLink;
  #stopping: Promise<void> | undefined;

  static async run(deps: RuntimeDeps, config: SandboxConfig): Promise<ProcessSandbox> {
    const { pod, attempt, labels, annotations, namespaces, runtimeHandler, logDirectory } = config;
    const { isolatedNetwork, overlays } = config;
    const ownNetwork = deps.network !== undefined && namespaces.network === 'pod' && !isolatedNetwork;
    const directives = holderDirectives(config, deps.isolation, ownNetwork || isolatedNetwork !== undefined);
    const id = newId();
    const parent = deps.cgroups?.planParent(id, config);
    const sandbox = new ProcessSandbox(deps, {
      version: 1,
      bootId: bootId(),
      id,
      pod,
      attempt,
      labels,
      annotations,
      namespaces,
      runtimeHandler,
      logDirectory,
      ownNetwork,
      createdAt: Date.now(),
      ips: isolatedNetwork?.ips ?? [],
      overlayFolder: holdsOverlays() ? overlays?.folder : undefined,
      hostname: config.hostname || hostname(),
      cgroup: parent?.cgroup,
      ownCgroup: parent?.isOwn ?? false,
    });
    try {
      sandbox.#makeFolder(config);
      parent?.make();
      if (overlays) await (holdsOverlays() ? mkdir(overlays.folder, { recursive: true }) : mountOverlays(overlays));
      await sandbox.#link.launch(
        await deps.spawner.request(Frame.sandbox, [['folder', sandbox.folder], ...directives]),
      );
      if (ownNetwork) await sandbox.#attachNetwork(config);
      return sandbox;
    } catch (error) {
      await undo(() => sandbox.remove());
      throw error;
    }
  }

  static async adopt(deps: RuntimeDeps, record: SandboxRecord): Promise<ProcessSandbox> {
    const sandbox = new ProcessSandbox(deps, record);
    await sandbox.#link.adopt();
    return sandbox;
  }

  private constructor(deps: RuntimeDeps, record: SandboxRecord) {
    this.record = record;
    this.folder = join(deps.folder, 'sandboxes', record.id);
    this.#deps = deps;
    this.#link = new KeeperLink(this.folder, {
      changed: () => {
        if (this.#link.journal.end) deps.changed({ podUid: record.pod.uid, id: record.id });
      },
      lost: () => Promise.resolve('the sandbox has stopped'),
    });
  }

  get id(): string {
    return this.record.id;
  }

  get name(): string {
    return sandboxName(this.record);
  }

  /** One whose network was still being wired when an agent died has no address, and never will. */
  get ready(): boolean {
    return !this.#link.journal.end && !this.#stopping && (!this.record.ownNetwork || this.record.ips.length > 0);
  }

  describe(): Sandbox {
    const { id, pod, attempt, labels, annotations, namespaces, runtimeHandler, createdAt, ips } = this.record;
    return { id, pod, attempt, labels, annotations, namespaces, runtimeHandler, createdAt, ips, ready: this.ready };
  }

  dial(port: number): Promise<Duplex> {
    if (!this.ready) throw new RuntimeError('WrongState', `the sandbox of pod ${this.record.pod.name} has stopped`);
    return awaitDialled(this.#link.open(Frame.dial, String(port)));
  }

  /** Calls `stopContainers` once no new one can start, then gives back the network and ends the holder. */
  stop(stopContainers: () => Promise<unknown> = () => Promise.resolve()): Promise<void> {
    const work = async (): Promise<void> => {
      await stopContainers();
      if (this.record.ownNetwork) await this.#deps.network?.detach(this.record.id, this.networkPath);
      if (!this.#link.isFollowed) return;
      await this.#link.tell(Frame.stop);
      await this.#link.untilGone();
    };
    this.#stopping = this.#stopping?.catch(work) ?? work();
    return this.#stopping;
  }

  /** Its containers have been removed. */
  async remove(): Promise<void> {
    await this.stop();
    const cgroup = getCgroup(this.record);
    if (cgroup && this.record.ownCgroup) await destroyCgroup(cgroup);
    await removeTree(this.folder);
  }

  close(): void {
    this.#link.close();
  }

  #makeFolder(config: SandboxConfig): void {
    mkdirSync(this.folder);
    writeRecord(this.folder, this.record);
    writeEtcFiles(this.folder, this.record.hostname, config.dns);
  }

  async #attachNetwork(config: SandboxConfig): Promise<void> {
    this.record.ips = (await this.#deps.network?.attach(this.record.id, this.networkPath ?? '', config)) ?? [];
    publishFile(recordFile(this.folder), JSON.stringify(this.record));
  }

  /** The holder's PID is good for as long as its socket is. */
  get pid(): number | undefined {
    const { created, end } = this.#link.journal;
    return end ? undefined : created?.pid;
  }

  get networkPath(): string | undefined {
    return this.pid === undefined ? undefined : `/proc/${this.pid}/ns/net`;
  }
}

/** No two sandboxes of a pod have the same. */
export function sandboxName({ attempt }: Pick<SandboxConfig, 'attempt'>): string {
  return `attempt ${attempt}`;
}
