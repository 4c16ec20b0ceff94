import {
  lstatSync,
  mkdirSync,
  mkdtempSync,
  readlinkSync,
  rmdirSync,
  statfsSync,
  symlinkSync,
  unlinkSync,
} from 'node:fs';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { errorMessage, hasCode } from '../../errors/errors.js';
import { listIfPresent } from '../../host/files.js';
import { mountTmpfs, removeTree } from '../../host/mounts.js';
import { isRoot } from '../../host/user-namespace.js';

const TMPFS_MAGIC = 0x01021994;

/**
 * One place in memory for all pods' secrets, made when it is first needed. `path` is a tmpfs where the agent may mount
 * one, else a link to a private folder on a tmpfs of the machine, else a plain folder. A later agent finds it there.
 */
export class MemoryArea {
  readonly #path: string;
  readonly #log: Logger;
  #opening: Promise<string> | undefined;

  constructor(path: string, log: Logger) {
    this.#path = path;
    this.#log = log;
  }

  /** Where a pod's files go. The caller makes the folder. */
  async ensureFolder(uid: string): Promise<string> {
    this.#opening ??= this.#open().catch((error: unknown) => {
      this.#opening = undefined;
      throw error;
    });
    return join(await this.#opening, uid);
  }

  /** Where a pod's files are, if the area is there. Makes nothing. */
  findFolder(uid: string): string | undefined {
    const root = this.#existingRoot();
    return root && join(root, uid);
  }

  /** The folders outside `path` that hold the area, or will. They exist. */
  listBorrowed(): string[] {
    const root = this.#existingRoot();
    const borrowed = root === this.#path ? undefined : root;
    return [borrowed, (borrowed || !isRoot()) && makeUserFolder()].flatMap((folder) => folder || []);
  }

  /** Gives the area back unless pods still have files in it. */
  async close(): Promise<void> {
    await this.#opening?.catch(() => undefined);
    this.#opening = undefined;
    const root = this.#existingRoot();
    if (!root || listIfPresent(root).length > 0) return;
    if (root !== this.#path) rmdirSync(root);
    await removeTree(this.#path);
  }

  async #open(): Promise<string> {
    const existing = this.#existingRoot();
    // Files on disk stay where running containers have them mounted.
    if (existing && (isInMemory(existing) || listIfPresent(existing).length > 0)) return existing;
    if (lstatSync(this.#path, { throwIfNoEntry: false })?.isSymbolicLink()) unlinkSync(this.#path);
    mkdirSync(this.#path, { recursive: true, mode: 0o700 });
    if (await tryMountTmpfs(this.#path, 'mode=700', this.#log)) return this.#path;

    const userFolder = makeUserFolder();
    if (!userFolder) {
      this.#log.warn(`no tmpfs is available, so pods' secrets are kept on disk, in ${this.#path}`);
      return this.#path;
    }
    const borrowed = mkdtempSync(join(userFolder, 'pods-'));
    rmdirSync(this.#path);
    symlinkSync(borrowed, this.#path);
    return borrowed;
  }

  #existingRoot(): string | undefined {
    const stats = lstatSync(this.#path, { throwIfNoEntry: false });
    if (!stats?.isSymbolicLink()) return stats && this.#path;
    // After a reboot the folder is gone.
    const target = readlinkSync(this.#path);
    return isPrivateFolder(target) ? target : undefined;
  }
}

/** Whether it could be mounted: that takes root with `CAP_SYS_ADMIN`. */
export async function tryMountTmpfs(folder: string, options: string, log: Logger): Promise<boolean> {
  if (!isRoot()) return false;
  try {
    await mountTmpfs(folder, options);
    return true;
  } catch (error) {
    log.debug(`cannot mount a tmpfs on ${folder}: ${errorMessage(error)}`);
    return false;
  }
}

function isInMemory(path: string): boolean {
  return statfsSync(path).type === TMPFS_MAGIC;
}

/**
 * This user's folder on a tmpfs of the machine, which holds the areas of all its agents. The name is fixed and the
 * folder is never removed, so a mount that covers it in a container also covers every area that is made later.
 * /dev/shm comes first, since it outlives a login.
 */
function makeUserFolder(): string | undefined {
  for (const parent of ['/dev/shm', process.env.XDG_RUNTIME_DIR]) {
    try {
      if (!parent || !isInMemory(parent)) continue;
      const folder = join(parent, `skiff-${process.geteuid?.()}`);
      mkdirSync(folder, { recursive: true, mode: 0o700 });
      if (isPrivateFolder(folder)) return folder;
    } catch (error) {
      if (!hasCode(error, 'ENOENT', 'EEXIST', 'EACCES', 'EPERM', 'EROFS', 'ENOSPC')) throw error;
    }
  }
  return undefined;
}

/** Any user may have made a folder of the same name first. */
function isPrivateFolder(path: string): boolean {
  const found = lstatSync(path, { throwIfNoEntry: false });
  return found?.isDirectory() === true && found.uid === process.geteuid?.() && (found.mode & 0o077) === 0;
}
