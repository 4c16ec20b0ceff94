import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import * as v from 'valibot';
import { publishFile } from '../../host/files.js';
import { timestamp } from '../../time/timestamp.js';
import type { Follower, SyncNews } from '../gitops/follower.js';
import { clusterFollower, type GitSettings } from '../gitops/gitops.js';
import { Name, OptionalText } from '../helm/request.js';
import type { Turns } from '../turns.js';
import { clusterOf, type Link } from './context.js';
import { addPlatformLabels } from './platform-labels.js';
import { tellingOperator } from './release-news.js';

/** It also names a folder. */
export const NamespaceName = v.pipe(
  v.string(),
  v.regex(/^[a-z\d](?:[a-z\d-]{0,61}[a-z\d])?$/, 'must be a DNS label: lower-case letters, digits and dashes'),
);

export const EnvironmentSpec = v.object({ namespace: NamespaceName, gitUrl: Name, gitRsaKey: OptionalText });

export type EnvironmentSpec = v.InferOutput<typeof EnvironmentSpec> & { sshHost?: string };

export interface EnvironmentOptions {
  /** The environment's own. */
  folder: string;
  git: GitSettings;
  agentVersion: string;
  /** Shared by all environments. */
  syncs: Turns;
}

/** One namespace, kept at what one repository holds. */
export interface Environment {
  spec: EnvironmentSpec;
  follower: Follower;
  stop(): Promise<void>;
}

export async function startEnvironment(
  link: Link,
  spec: EnvironmentSpec,
  options: EnvironmentOptions,
): Promise<Environment> {
  const { folder, git, agentVersion, syncs } = options;
  const { namespace, gitUrl, gitRsaKey, sshHost } = spec;
  const cluster = clusterOf(link);
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  const sshKeyFile = gitRsaKey ? join(folder, 'ssh_key') : undefined;
  // ssh refuses a key with carriage returns, or without its last newline.
  if (sshKeyFile) publishFile(sshKeyFile, `${gitRsaKey.replaceAll('\r', '').trim()}\n`);

  const stopper = new AbortController();
  const facts = { agentVersion, clusterId: link.clusterId, namespace, ownNamespace: cluster.namespace };
  const follower = await clusterFollower(
    cluster,
    {
      ...git,
      url: gitUrl,
      sshKeyFile,
      sshHost,
      folder,
      namespace,
      confined: true,
      decorate: (object, commit) => addPlatformLabels(object, commit, facts),
      turns: syncs,
      onResult: (result) =>
        link.outbox.putReport({ type: 'git_ops_sync_event', key: `env:${namespace}`, payload: syncEvent(result) }),
      log: link.log.child({ namespace }),
    },
    stopper.signal,
  );
  cluster.controller.follow(namespace, tellingOperator(link));
  const running = follower.run(stopper.signal);
  return {
    spec,
    follower,
    async stop(): Promise<void> {
      stopper.abort();
      await running;
      cluster.controller.leave(namespace);
    },
  };
}

function syncEvent({ commit, startedAt, changed, errors }: SyncNews): object {
  const files = new Map([...changed, ...errors].filter(({ path }) => path).map(({ path, commit }) => [path, commit]));
  const unlessEmpty = <T>(items: T[]): T[] | undefined => (items.length > 0 ? items : undefined);
  return {
    id: 0,
    type: 'sync',
    resourceIDs: changed.map(({ id }) => id),
    startedAt: timestamp(startedAt),
    endedAt: timestamp(),
    metadata: {
      commit,
      errors: unlessEmpty(errors),
      filesCommit: unlessEmpty([...files].map(([file, commit]) => ({ file, commit }))),
      resourceCommits: unlessEmpty(changed.map(({ id, path, commit }) => ({ resourceId: id, file: path, commit }))),
    },
  };
}
