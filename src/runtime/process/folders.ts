import { chmodSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

/** An empty folder on which every holder and container mounts its root, each in its own namespace. */
export const MOUNT_POINT = 'mount-point';

/**
 * A layer beneath every image's, with the mount points that all containers need and few images have. Making them in
 * each container's own layer would be a sixth of its start.
 */
export const SCAFFOLD = 'scaffold';

/** Makes what the runtime's folder holds before any pod. */
export function makeRuntimeFolder(folder: string): void {
  // Containers' roots hold set-user-ID programs, so no other user may reach them.
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  for (const name of ['sandboxes', 'containers', MOUNT_POINT]) mkdirSync(join(folder, name), { recursive: true });
  for (const name of ['proc', 'sys', 'dev', 'etc']) makeOpenFolder(join(folder, SCAFFOLD, name));
  for (const name of ['hosts', 'hostname', 'resolv.conf'])
    writeFileSync(join(folder, SCAFFOLD, 'etc', name), '', { flag: 'a' });
}

/** For a folder that containers see, whose mode the agent's umask must not narrow. */
export function makeOpenFolder(path: string, mode = 0o755): void {
  mkdirSync(path, { recursive: true });
  chmodSync(path, mode);
}

/** Likewise, for a file that every user of a container must be able to read. */
export function writeOpenFile(path: string, content: string): void {
  writeFileSync(path, content);
  chmodSync(path, 0o644);
}
