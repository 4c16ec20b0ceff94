import { join } from 'node:path';

/** Where each part keeps its files under the root folder. */
export interface Layout {
  root: string;
  /** All of Skiff's own state; the folders below are inside it, except `podLogs`. */
  state: string;
  images: string;
  /** The process runtime's sandboxes and containers. */
  runtime: string;
  /** A folder per pod UID: its checkpoint, volumes and generated files. */
  pods: string;
  /** Containers' output, where Kuscia looks for it. */
  podLogs: string;
}

export function createLayout(root: string, podLogs: string = join(root, 'var/stdout/pods')): Layout {
  const state = join(root, 'var/agent');
  return {
    root,
    state,
    images: join(state, 'images'),
    runtime: join(state, 'runtime'),
    pods: join(state, 'pods'),
    podLogs,
  };
}
