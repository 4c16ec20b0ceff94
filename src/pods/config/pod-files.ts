import {
  closeSync,
  fchmodSync,
  fstatSync,
  mkdirSync,
  openSync,
  readSync,
  rmSync,
  unlinkSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { hasCode } from '../../errors/errors.js';
import { listIfPresent } from '../../host/files.js';
import { removeTree } from '../../host/mounts.js';
import type { RuntimeContainer } from '../../runtime/contract.js';
import { HELD_DEVICES_FILE } from './devices.js';
import { CACHE_SUFFIX } from './object-cache.js';

const HOSTS_FILE = 'etc-hosts';
const TERMINATION_SUFFIX = '.termination-log';
const OWN_ENDINGS = [HOSTS_FILE, HELD_DEVICES_FILE, TERMINATION_SUFFIX, CACHE_SUFFIX];
const MAX_TERMINATION_BYTES = 4096;

/** The files in a pod's folder that are made for its containers. They lie side by side: a folder costs more than a file. */
export class PodFiles {
  readonly #folder: string;
  #hostsWritten: string | undefined;

  constructor(folder: string) {
    this.#folder = folder;
  }

  /** Written in place, since running containers have the file mounted. */
  hostsFile(content: string): string {
    const path = join(this.#folder, HOSTS_FILE);
    if (content !== this.#hostsWritten) {
      mkdirSync(this.#folder, { recursive: true, mode: 0o700 });
      write(path, 'w', content, 0o644);
      this.#hostsWritten = content;
    }
    return path;
  }

  /** Any user of the container may write to it. The previous attempt's stays, for the status's last state. */
  terminationFile(container: string, attempt: number): string {
    const path = this.#terminationPath(container, attempt);
    write(path, 'a', '', 0o666);
    if (attempt >= 2) rmSync(this.#terminationPath(container, attempt - 2), { force: true });
    return path;
  }

  /** Of a long message, the end. A container that kubelet made has its file under a random name. */
  terminationMessage({
    name,
    attempt,
    mounts = [],
  }: Pick<RuntimeContainer, 'name' | 'attempt'> & Partial<RuntimeContainer>): string {
    const kubelets = mounts.find(({ hostPath }) => dirname(hostPath) === join(this.#folder, 'containers', name));
    let fd: number | undefined;
    try {
      fd = openSync(kubelets?.hostPath ?? this.#terminationPath(name, attempt), 'r');
      const { size } = fstatSync(fd);
      const tail = Buffer.alloc(Math.min(size, MAX_TERMINATION_BYTES));
      return tail.toString('utf8', 0, readSync(fd, tail, { position: size - tail.length }));
    } catch (error) {
      // A container can take the read permission away.
      if (hasCode(error, 'ENOENT', 'EACCES')) return '';
      throw error;
    } finally {
      if (fd !== undefined) closeSync(fd);
    }
  }

  async remove(): Promise<void> {
    this.#hostsWritten = undefined;
    for (const name of listIfPresent(this.#folder)) {
      if (OWN_ENDINGS.some((ending) => name.endsWith(ending))) unlinkSync(join(this.#folder, name));
    }
    await removeTree(join(this.#folder, 'volumes'));
  }

  #terminationPath(container: string, attempt: number): string {
    return join(this.#folder, `${container}.${attempt}${TERMINATION_SUFFIX}`);
  }
}

function write(path: string, flags: 'w' | 'a', content: string, mode: number): void {
  const fd = openSync(path, flags);
  try {
    if (content) writeFileSync(fd, content);
    fchmodSync(fd, mode);
  } finally {
    closeSync(fd);
  }
}
