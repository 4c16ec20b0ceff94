import { mkdirSync } from 'node:fs';
import { isIP, isIPv6 } from 'node:net';
import { join } from 'node:path';
import { errorMessage } from '../errors/errors.js';
import type { KubeletFolders } from '../host/layout.js';
import { mountFileSystem, removeTree } from '../host/mounts.js';
import type { OnStep } from '../time/long-call.js';
import { KeyedLock } from '../time/semaphore.js';
import { withTimeout } from '../time/timers.js';
import { FOLDER_MODE, getVolumesFolder, isMounted } from './folders.js';

export interface NfsRequest {
  podUid: string;
  /** Of the PersistentVolume, or else of the pod's volume. */
  name: string;
  server: string;
  path: string;
  readOnly: boolean;
  mountOptions: string[];
}

const MOUNT_TIMEOUT_MS = 120_000;

/** With these, `mount` would do something else than mount the export. */
const FOREIGN_OPTION = /^(r?bind|move|remount|loop|u?helper|x-mount\.[^=]*)(=|$)/i;

/** Mounts NFS exports for pods with the machine's `mount`, as kubelet does. */
export class NfsVolumes {
  readonly #folders: KubeletFolders;
  /** By pod. */
  readonly #lock = new KeyedLock();

  constructor(folders: KubeletFolders) {
    this.#folders = folders;
  }

  async mount(request: NfsRequest, onStep: OnStep, signal: AbortSignal): Promise<void> {
    const { podUid, name, readOnly, mountOptions } = request;
    const source = formatSource(request);
    const options = [...mountOptions.flatMap((text) => text.split(',')), ...(readOnly ? ['ro'] : [])];
    const foreign = options.find((option) => FOREIGN_OPTION.test(option));
    if (foreign) throw new Error(`the mount option "${foreign}" is not one of NFS; remove it`);
    const target = join(getVolumesFolder(this.#folders, podUid, 'nfs'), name);

    onStep(`the NFS export ${source} to be mounted`);
    await this.#lock.hold(podUid, async () => {
      signal.throwIfAborted();
      if (isMounted(target)) return;
      mkdirSync(target, { recursive: true, mode: FOLDER_MODE });
      try {
        await withTimeout(MOUNT_TIMEOUT_MS, signal, (timeout) =>
          mountFileSystem({ type: 'nfs', source, options }, target, timeout),
        );
      } catch (cause) {
        const fault = errorMessage(cause);
        const remedy = /helper program|unknown filesystem/.test(fault) ? '; install nfs-common or nfs-utils' : '';
        throw new Error(`cannot mount the NFS export ${source}: ${fault}${remedy}`, { cause });
      }
    });
  }

  /** The mounts are detached, never entered, so the server need not answer. */
  release(podUid: string, onStep: OnStep): Promise<void> {
    onStep("the pod's NFS volumes to be unmounted");
    return this.#lock.hold(podUid, () => removeTree(getVolumesFolder(this.#folders, podUid, 'nfs')));
  }
}

function formatSource({ server, path }: NfsRequest): string {
  const host = server.replace(/^\[(.*)\]$/, '$1');
  if (!isIP(host) && !/^\w[\w.-]*$/.test(host))
    throw new Error(`the NFS server ${JSON.stringify(server)} is not a host name or an address`);
  if (!path.startsWith('/')) throw new Error(`the NFS path ${JSON.stringify(path)} is not absolute`);
  return `${isIPv6(host) ? `[${host}]` : host}:${path}`;
}
