// The objects that a revision asks for, in the order in which they are applied.
import { errorMessage, UserError } from '../../errors/errors.js';
import { parseYamlAsync } from '../../kube/yaml.js';
import { getObjectKey, listManifests, type Manifest } from '../manifest.js';
import { toStandardObject } from './choerodon-objects.js';
import type { Revision, SyncError } from './revision.js';

export interface DesiredState {
  /** Tells it from every other object. */
  key: string;
  /** `kind/name`, as the platform and people know it. */
  id: string;
  path: string;
  commit: string;
  object: Manifest;
  /** Why it must be neither applied nor pruned. */
  refusal?: string;
}

/** What others depend on comes first. Kinds that are not listed come last. */
const RANKS = [
  ['Namespace', 'CustomResourceDefinition'],
  ['ServiceAccount', 'ClusterRole', 'Role', 'PersistentVolume', 'Service'],
  ['ResourceQuota', 'LimitRange', 'Secret', 'ConfigMap', 'RoleBinding', 'ClusterRoleBinding', 'PersistentVolumeClaim'],
  ['Ingress'],
  ['Deployment', 'StatefulSet', 'DaemonSet', 'ReplicaSet', 'ReplicationController', 'Job', 'CronJob', 'Pod'],
];

/** `namespace` is for objects that name none. A file that is empty counts as unreadable. */
export async function readDesiredState(
  { files }: Revision,
  namespace: string,
): Promise<{ wanted: DesiredState[]; unreadable: SyncError[] }> {
  const wanted: DesiredState[] = [];
  const unreadable: SyncError[] = [];
  for (const { path, commit, content } of files) {
    try {
      if (content instanceof UserError) throw content;
      const documents = await parseYamlAsync(content, path, { bigIntegers: true });
      if (documents.length === 0)
        throw new UserError(`${path}:1:1: holds no objects; if that is meant, delete the file`);
      for (const written of documents.flatMap((document) => listManifests(document))) {
        const object = toStandardObject(written);
        wanted.push({
          key: getObjectKey(object, object.metadata.namespace || namespace),
          id: getObjectId(written),
          path,
          commit,
          object,
        });
      }
    } catch (error) {
      unreadable.push({ id: '', path, commit, error: errorMessage(error) });
    }
  }
  refuseDuplicates(wanted);
  return { wanted: wanted.sort((a, b) => compareApplyOrder(a.object, b.object)), unreadable };
}

export function getObjectId({ kind, metadata }: Manifest): string {
  return `${kind.toLowerCase()}/${metadata.name}`;
}

export function compareApplyOrder(a: Manifest, b: Manifest): number {
  const [first, second] = [a.metadata.name, b.metadata.name];
  return getApplyRank(a) - getApplyRank(b) || Number(first > second) - Number(first < second);
}

function getApplyRank({ kind }: Manifest): number {
  const rank = RANKS.findIndex((kinds) => kinds.includes(kind));
  return rank < 0 ? RANKS.length : rank;
}

function refuseDuplicates(wanted: DesiredState[]): void {
  const refusal = ({ path }: DesiredState): string => `it is also defined in ${path}; remove one of the two`;
  const byKey = new Map<string, DesiredState>();
  for (const entry of wanted) {
    const first = byKey.get(entry.key);
    if (first) [first.refusal, entry.refusal] = [refusal(entry), refusal(first)];
    else byKey.set(entry.key, entry);
  }
}
