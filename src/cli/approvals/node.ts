import { statSync } from 'node:fs';
import { join } from 'node:path';
import type { Command } from 'commander';
import { loadImageConfig } from '../../agent/image-store.js';
import { getDataDir } from '../../agent/modules/seal.js';
import type { Config } from '../../config/config.js';
import { readIfPresent } from '../../host/files.js';
import { createLayout } from '../../host/layout.js';
import { locateSeal, type SealPaths } from '../../seal/layout.js';
import { SealedPodIndex } from '../../seal/pod-index.js';
import { getConfigSources } from '../command.js';

/** The seal's files on the node that a command names. No agent need be running. */
export interface SealedNode {
  config: Config;
  paths: SealPaths;
  dataDir: string;
  waiting: SealedPodIndex;
  admitted: SealedPodIndex;
}

export async function findSealedNode(command: Command): Promise<SealedNode> {
  const config = await loadImageConfig(getConfigSources(command));
  const paths = locateSeal(createLayout(config.rootDir));
  return {
    config,
    paths,
    // The agent may have been given it by a flag, which this command does not see.
    dataDir: config.policy.dataDir ?? readIfPresent(paths.dataDirFile) ?? getDataDir(config),
    waiting: new SealedPodIndex(paths.waiting),
    admitted: new SealedPodIndex(paths.admitted),
  };
}

export function countUses({ uses }: SealPaths, approval: string): { uses: number; lastUsedAt?: string } {
  const stats = statSync(join(uses, approval), { throwIfNoEntry: false });
  return { uses: stats?.size ?? 0, lastUsedAt: stats?.mtime.toISOString() };
}
