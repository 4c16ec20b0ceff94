import { existsSync, realpathSync } from 'node:fs';
import { join } from 'node:path';
import { UsageError } from '../../errors/errors.js';
import { parseSocketPath } from '../../runtime/cri/endpoint.js';

/** Where Kuscia's containerd listens, under Kuscia's root folder. */
export const KUSCIA_CONTAINERD = 'containerd/run/containerd.sock';

interface Choice {
  runtime: { kind: string; containerd: string };
  domain?: { kusciaUsesContainerd: boolean };
}

/**
 * Kuscia starts its containerd only for its own agent, which kills every pod there that it does not know. Whether that
 * runs now does not matter, since it may start later.
 */
export function refuseKusciaContainerd({ runtime, domain }: Choice): void {
  if (runtime.kind !== 'containerd') return;
  const socket = parseSocketPath(runtime.containerd);
  const isKuscias = (path: string): boolean =>
    path.endsWith(`/${KUSCIA_CONTAINERD}`) &&
    (domain?.kusciaUsesContainerd || existsSync(join(path.slice(0, -KUSCIA_CONTAINERD.length), 'bin/kuscia')));
  if (!isKuscias(socket) && !(existsSync(socket) && isKuscias(realpathSync(socket)))) return;
  throw new UsageError(
    `${socket} is Kuscia's containerd, and Kuscia's agent kills every pod there that is not its own; ` +
      'run pods as processes with --runtime runp, or give Skiff a containerd of its own with --containerd SOCKET',
  );
}
