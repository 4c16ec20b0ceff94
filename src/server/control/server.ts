import { chmodSync, rmSync } from 'node:fs';
import type { Layout } from '../../host/layout.js';
import { shortSocketPath } from '../../host/socket-path.js';
import { getControlSocket } from './route.js';
import { type Router, type RouterOptions, serveRoutes } from './router.js';

/** Serves the control socket. The caller holds the root folder's lock, and only the owner can enter its state folder. */
export async function serveControl(layout: Layout, options: RouterOptions): Promise<{ close(): Promise<void> }> {
  const file = getControlSocket(layout);
  rmSync(file, { force: true });
  const { path, release } = shortSocketPath(file);
  let router: Router | undefined;
  const close = async (): Promise<void> => {
    await router?.close();
    release();
  };
  try {
    router = await serveRoutes({ path }, options);
    chmodSync(file, 0o600);
    return { close };
  } catch (error) {
    await close();
    throw error;
  }
}
