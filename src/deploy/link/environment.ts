import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import * as v from 'valibot';
import { errorMessage, UserError } from '../../errors/errors.js';
import { publishFile } from '../../host/files.js';
import { createIfAbsent } from '../../kube/apply.js';
import { isOutage } from '../../kube/errors.js';
import type { Semaphore } from '../../time/semaphore.js';
import { timestamp } from '../../time/timestamp.js';
import type { Follower, SyncEvent } from '../gitops/follower.js';
import { createClusterFollower, type GitSettings } from '../gitops/gitops.js';
import type { SyncError } from '../gitops/revision.js';
import { OptionalText } from '../helm/request.js';
import { toCollection } from '../kinds.js';
import { getCluster, type Link } from './context.js';
import { addPlatformLabels } from './platform-labels.js';
import { createReportingOperator } from './release-reports.js';

/** On a namespace that was created for an environment: the cluster's ID. Any other was adopted, and is never deleted. */
export const CREATED_FOR = 'skiff/created-for-cluster';

/** The platform joins a file's errors in a column of this many characters. A longer text would lose the whole event. */
const MAX_FILE_ERRORS_LENGTH = 5000;

export const EnvironmentSpec = v.object({ namespace: OptionalText, gitUrl: OptionalText, gitRsaKey: OptionalText });

export type EnvironmentSpec = v.InferOutput<typeof EnvironmentSpec> & { sshHost?: string };

export interface EnvironmentOptions {
  /** The environment's own. */
  folder: string;
  git: GitSettings;
  agentVersion: string;
  /** Shared by all environments. */
  syncs: Semaphore;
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
  const cluster = getCluster(link);
  if (!gitUrl) throw new UserError('it has no gitUrl');
  let isPrepared = false;
  const prepare = async (): Promise<void> => {
    if (!isPrepared) await prepareCluster(link, namespace);
    isPrepared = true;
  };
  // The platform names its environments once per connection, so one must start even while the API server is away.
  await prepare().catch((error) => {
    if (!isOutage(error)) throw error;
  });
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  const sshKeyFile = gitRsaKey ? join(folder, 'ssh_key') : undefined;
  // ssh refuses a key with carriage returns, or without its last newline.
  if (sshKeyFile) publishFile(sshKeyFile, `${gitRsaKey.replaceAll('\r', '').trim()}\n`);

  const stopper = new AbortController();
  const facts = { agentVersion, clusterId: link.clusterId, namespace, ownNamespace: cluster.namespace };
  const follower = await createClusterFollower(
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
      beforeSync: prepare,
      onResult: (result) =>
        link.outbox.putReport({ type: 'git_ops_sync_event', key: `env:${namespace}`, payload: toSyncPayload(result) }),
      log: link.log.child({ namespace }),
    },
    stopper.signal,
  );
  cluster.controller.follow(namespace, createReportingOperator(link));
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

/** The name is also that of the environment's folder, so it must be safe in a path. */
export function checkNamespace(name: string): string {
  if (/^[a-z\d](?:[a-z\d-]{0,61}[a-z\d])?$/.test(name)) return name;
  throw new UserError('a namespace must be a DNS label: lower-case letters, digits and dashes');
}

async function prepareCluster(link: Link, namespace: string): Promise<void> {
  const { deployer, controller, restricted } = getCluster(link);
  const namespaces = toCollection('Namespace');
  if (!restricted && !(await deployer.find(namespaces, namespace))) {
    // Not applied: that would put the mark on a namespace that someone else has made meanwhile.
    const metadata = { name: namespace, annotations: { [CREATED_FOR]: link.clusterId } };
    await createIfAbsent(
      deployer.client,
      { apiVersion: 'v1', kind: 'Namespace', metadata },
      { signal: deployer.signal },
    );
  }
  await controller.installDefinition().catch((error) => link.log.warn(`no C7NHelmRelease CRD: ${errorMessage(error)}`));
}

function toSyncPayload({ commit, startedAt, changed, errors }: SyncEvent): object {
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
      errors: unlessEmpty(truncateErrors(errors)),
      filesCommit: unlessEmpty([...files].map(([file, commit]) => ({ file, commit }))),
      resourceCommits: unlessEmpty(changed.map(({ id, path, commit }) => ({ resourceId: id, file: path, commit }))),
    },
  };
}

/** Cuts the texts of a file's later errors. Each still names its object. */
function truncateErrors(errors: SyncError[]): SyncError[] {
  const room = new Map<string, number>();
  return errors.map((failure) => {
    const left = room.get(failure.path) ?? MAX_FILE_ERRORS_LENGTH;
    const error = failure.error.slice(0, left);
    room.set(failure.path, left - error.length);
    return { ...failure, error };
  });
}
