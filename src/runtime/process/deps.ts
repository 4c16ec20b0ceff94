import { randomUUID } from 'node:crypto';
import type { LayerStore } from '../../images/contract.js';
import type { Change, LogRotation } from '../contract.js';
import type { CgroupTree } from './cgroups.js';
import type { Isolation } from './isolation.js';
import type { Spawner } from './keeper/spawner.js';
import type { PodNetwork } from './network.js';

/** What sandboxes and containers are made with. */
export interface RuntimeDeps {
  /** Holds `sandboxes/<id>/`, `containers/<id>/`, and the spawner's socket. */
  folder: string;
  /** Skiff's root folder. */
  root: string;
  /** What a builtin image must not show, besides the root folder. */
  listGivenFiles?: () => Promise<string[]>;
  isolation: Isolation;
  spawner: Spawner;
  cgroups?: CgroupTree;
  layers: Pick<LayerStore, 'lease' | 'release' | 'copyTo'>;
  network?: PodNetwork;
  logRotation: LogRotation;
  changed(change: Change): void;
}

/** Sandboxes' and containers' IDs. */
export function newId(): string {
  return randomUUID().replaceAll('-', '');
}

const UNDO_AGAIN_MS = 5000;

/** Rolls back a failed creation. If an exhausted resource makes the rollback fail too, it is retried until it works. */
export async function undo(work: () => Promise<void>): Promise<void> {
  try {
    await work();
  } catch {
    setTimeout(() => void undo(work), UNDO_AGAIN_MS).unref();
  }
}
