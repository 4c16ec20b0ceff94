// Followers, put together for a cluster or for a node that stands alone.
import { join } from 'node:path';
import type { Logger } from 'pino';
import type { Worker } from '../../engine/module.js';
import type { Cluster } from '../deploy.js';
import { computeDigest } from '../digest.js';
import { ClusterTarget, type ClusterTargetOptions } from './cluster-target.js';
import { FolderTarget } from './folder-target.js';
import { Follower, type FollowerOptions, type FollowOptions } from './follower.js';
import { Repository, type RepositoryOptions } from './repository.js';
import { normalizeFolder } from './revision.js';

/** What holds for every repository of an agent. */
export type GitSettings = FollowOptions & Omit<RepositoryOptions, 'url' | 'folder' | 'sshKeyFile' | 'sshHost'>;

export interface GitOpsOptions extends FollowOptions, RepositoryOptions {
  /** For objects that name none. */
  namespace: string;
  log: Logger;
}

type ClusterOptions = GitOpsOptions &
  Pick<ClusterTargetOptions, 'confined' | 'decorate'> &
  Pick<FollowerOptions, 'turns' | 'beforeSync' | 'onResult'>;

export async function createClusterFollower(
  cluster: Cluster,
  options: ClusterOptions,
  signal: AbortSignal,
): Promise<Follower> {
  const { folder, namespace, path } = options;
  const repository = await Repository.open(options, signal);
  const target = new ClusterTarget({
    ...options,
    deployer: cluster.deployer,
    restricted: cluster.restricted,
    releases: cluster.controller,
    owner: () => computeDigest([repository.url, repository.ref, normalizeFolder(path), namespace]),
    ledgerFile: join(folder, 'applied.json'),
  });
  return new Follower({ ...options, repository, target });
}

export async function createFolderFollower(
  manifests: string,
  options: GitOpsOptions,
  signal: AbortSignal,
): Promise<Follower> {
  const repository = await Repository.open(options, signal);
  const target = new FolderTarget({ ...options, folder: manifests, repository });
  return new Follower({ ...options, repository, target });
}

export function startFollowing(follower: Follower, signal: AbortSignal): Worker {
  return { done: follower.run(signal), problem: () => follower.problem(), report: () => follower.report() };
}
