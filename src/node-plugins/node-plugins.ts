import { setMaxListeners } from 'node:events';
import { existsSync, mkdirSync, rmSync } from 'node:fs';
import type { Server, Socket } from 'node:net';
import { dirname, join } from 'node:path';
import { errorMessage } from '../errors/errors.js';
import { rethrowIfExhausted } from '../errors/exhaustion.js';
import type { KubeletFolders } from '../host/layout.js';
import { removeTree } from '../host/mounts.js';
import { type SocketPath, shortSocketPath } from '../host/socket-path.js';
import { clearStaleSocket, listenPrivately } from '../net/private-socket.js';
import type { OnStep } from '../time/long-call.js';
import type { NodePluginsOptions, PluginHandler } from './contract.js';
import type { CsiVolumes } from './csi/volumes.js';
import type { DeviceManager } from './devices/manager.js';
import {
  FOLDER_MODE,
  getCheckpointPath,
  getStagingFolder,
  getVolumesFolder,
  listSubfolders,
  removeIfEmpty,
} from './folders.js';
import type { NfsVolumes } from './nfs.js';
import { listSockets, watchSockets } from './socket-watcher.js';

/**
 * The node's side of device plugins, CSI drivers and NFS. Until one is used, this is a listening socket and a watched
 * folder: the rest, and gRPC, is loaded on demand.
 */
export class NodePlugins {
  readonly folders: KubeletFolders;
  /** Why no plugin can register, if none can. */
  problem: string | undefined;
  /** Absent until the node has had a device plugin. */
  devices: DeviceManager | undefined;
  readonly #options: NodePluginsOptions;
  readonly #closing = new AbortController();
  #csi: CsiVolumes | undefined;
  #nfs: NfsVolumes | undefined;
  #socket: SocketPath | undefined;
  #server: Server | undefined;

  constructor(options: NodePluginsOptions) {
    this.folders = options.folders;
    this.#options = options;
    // Each call to a plugin listens to it.
    setMaxListeners(0, this.#closing.signal);
  }

  /** Fails only if descriptors or memory run out. Any other fault becomes the `problem`, since most pods need no plugin. */
  async open(): Promise<void> {
    const { folders, log } = this.#options;
    const path = join(folders.devicePlugins, 'kubelet.sock');
    try {
      for (const folder of Object.values(folders)) mkdirSync(folder, { recursive: true, mode: FOLDER_MODE });
      this.#socket = shortSocketPath(path);
      await clearStaleSocket(this.#socket.path);
      if (existsSync(getCheckpointPath(folders))) await this.#loadDevices();
      // Device plugins register again when their socket is removed, or when kubelet.sock is made.
      for (const socket of listSockets(folders.devicePlugins).keys()) rmSync(socket, { force: true });
      this.#server = await listenPrivately(this.#socket.path, (socket) => this.#accept(socket));
    } catch (error) {
      rethrowIfExhausted(error);
      this.problem = `plugins cannot register at ${path}: ${errorMessage(error)}; choose another node.kubeletDir`;
      return log.warn(this.problem);
    }
    const serve = (socket: string, signal: AbortSignal): void => {
      import('./registration.js')
        .then(({ keepRegistered }) => keepRegistered(socket, (type) => this.#findHandler(type), log, signal))
        .catch((error: unknown) => log.error(`cannot register ${socket}: ${errorMessage(error)}`));
    };
    void watchSockets(folders.pluginRegistry, serve, log, this.#closing.signal);
  }

  async loadCsi(): Promise<CsiVolumes> {
    if (this.problem) throw new Error(this.problem);
    const { CsiVolumes } = await import('./csi/volumes.js');
    this.#csi ??= new CsiVolumes(this.#options, this.#closing.signal);
    return this.#csi;
  }

  async loadNfs(): Promise<NfsVolumes> {
    if (this.problem) throw new Error(this.problem);
    const { NfsVolumes } = await import('./nfs.js');
    this.#nfs ??= new NfsVolumes(this.folders);
    return this.#nfs;
  }

  /** Whether a pod may have CSI or NFS volumes mounted. */
  hasVolumes(podUid: string): boolean {
    return this.#has(podUid, 'nfs') || this.#has(podUid, 'csi');
  }

  /** The UIDs of all such pods. */
  listVolumeUsers(): string[] {
    return this.problem ? [] : listSubfolders(this.folders.pods).filter((uid) => this.hasVolumes(uid));
  }

  /** Unmounts a pod's CSI and NFS volumes. It removes nothing that is in them. The pod's containers have stopped. */
  async releaseVolumes(podUid: string, onStep: OnStep = () => {}): Promise<void> {
    if (!this.hasVolumes(podUid)) return;
    // kubelet binds sub-paths here, and they would keep a volume's device busy.
    await removeTree(join(this.folders.pods, podUid, 'volume-subpaths'));
    if (this.#has(podUid, 'nfs')) await (await this.loadNfs()).release(podUid, onStep);
    try {
      if (this.#has(podUid, 'csi')) await (await this.loadCsi()).release(podUid, onStep);
    } catch (error) {
      // The driver may have stopped first, and waiting for it would keep the agent from ending.
      if (!this.#options.isDraining()) throw error;
      this.#options.log.warn(`the volumes of pod ${podUid} are left for the next agent: ${errorMessage(error)}`);
    }
    const folder = getVolumesFolder(this.folders, podUid, 'csi');
    for (const each of [folder, dirname(folder), join(this.folders.pods, podUid)]) removeIfEmpty(each);
  }

  /** Unstages the volumes that no pod uses, as a crash may leave them. */
  async releaseUnusedVolumes(): Promise<void> {
    const folder = getStagingFolder(this.folders);
    if (this.problem || listSubfolders(folder).every((driver) => listSubfolders(join(folder, driver)).length === 0))
      return;
    await (await this.loadCsi()).releaseUnused();
  }

  /** Volumes stay mounted, and devices allocated. */
  close(): void {
    this.#closing.abort();
    this.#server?.close();
    this.#socket?.release();
  }

  /** With a `problem`, the folders may be those of a kubelet that is running. */
  #has(podUid: string, type: 'csi' | 'nfs'): boolean {
    if (type === 'csi' && this.#csi?.isUsedBy(podUid)) return true;
    return !this.problem && existsSync(getVolumesFolder(this.folders, podUid, type));
  }

  async #loadDevices(): Promise<DeviceManager> {
    const { DeviceManager } = await import('./devices/manager.js');
    this.devices ??= new DeviceManager(this.#options, this.#closing.signal);
    return this.devices;
  }

  #accept(socket: Socket): void {
    socket.on('error', () => {});
    this.#loadDevices()
      .then((devices) => devices.accept(socket))
      .catch((error: unknown) => {
        this.#options.log.warn(`cannot take a device plugin's call: ${errorMessage(error)}`);
        socket.destroy();
      });
  }

  async #findHandler(type: string): Promise<PluginHandler> {
    if (type === 'DevicePlugin') return this.#loadDevices();
    if (type === 'CSIPlugin') return (await this.loadCsi()).drivers;
    throw new Error(`this node takes a DevicePlugin or a CSIPlugin, not a ${JSON.stringify(type.slice(0, 63))}`);
  }
}
