import { closeSync, constants, openSync } from 'node:fs';
import { basename, dirname } from 'node:path';

/** The kernel's limit. Node.js cuts a longer path short without a word. */
export const MAX_SOCKET_PATH_BYTES = 107;

/** A name for a Unix socket that fits the kernel's limit. It is good until `release`. */
export interface SocketPath {
  path: string;
  release: () => void;
}

/** Reaches a socket at any depth, through a descriptor of its folder. A server keeps it until it has closed. */
export function shortSocketPath(path: string): SocketPath {
  if (Buffer.byteLength(path) <= MAX_SOCKET_PATH_BYTES) return { path, release() {} };
  const folder = openSync(dirname(path), constants.O_RDONLY | constants.O_DIRECTORY);
  return { path: `/proc/self/fd/${folder}/${basename(path)}`, release: () => closeSync(folder) };
}
