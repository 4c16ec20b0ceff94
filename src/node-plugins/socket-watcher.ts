import { lstatSync } from 'node:fs';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { errorMessage } from '../errors/errors.js';
import { listIfPresent } from '../host/files.js';
import { FolderWatch } from '../host/folder-watch.js';

/** Between looks at the folder, with and without the kernel's notifications. */
const PAUSE_MS = { notified: 300_000, polled: 5000 };

/** Calls `serve` for each socket that appears in a folder, with a signal that aborts when it is removed or replaced. */
export async function watchSockets(
  folder: string,
  serve: (socket: string, signal: AbortSignal) => void,
  log: Logger,
  signal: AbortSignal,
): Promise<void> {
  const watch = new FolderWatch(folder);
  const served = new Map<string, { version: string; controller: AbortController }>();

  const update = (present: Map<string, string>): void => {
    for (const [socket, { version, controller }] of served) {
      if (present.get(socket) === version) continue;
      served.delete(socket);
      controller.abort();
    }
    for (const [socket, version] of present) {
      if (served.has(socket)) continue;
      const controller = new AbortController();
      served.set(socket, { version, controller });
      serve(socket, controller.signal);
    }
  };

  while (!signal.aborted) {
    let pauseMs = watch.isNotified ? PAUSE_MS.notified : PAUSE_MS.polled;
    try {
      update(listSockets(folder));
    } catch (error) {
      log.debug(`cannot list ${folder}: ${errorMessage(error)}`);
      pauseMs = PAUSE_MS.polled;
    }
    await watch.wait(pauseMs, signal);
  }
  watch.close();
  update(new Map());
}

/** A folder's sockets by path, each with a text that changes when it is replaced. Hidden ones are left out. */
export function listSockets(folder: string): Map<string, string> {
  const sockets = new Map<string, string>();
  for (const name of listIfPresent(folder)) {
    const path = join(folder, name);
    const stats = lstatSync(path, { bigint: true, throwIfNoEntry: false });
    if (stats?.isSocket() && !name.startsWith('.')) sockets.set(path, `${stats.ino} ${stats.mtimeNs}`);
  }
  return sockets;
}
