import { randomUUID } from 'node:crypto';
import type { ConfigMap, Pod, Secret } from '../../kube/types.js';
import { timestamp } from '../../time/timestamp.js';

/** An object from a file: checked, with its namespace and the API server's defaults. A pod has no UID yet. */
export type Declared = {
  /** See {@link getObjectKey}. */
  key: string;
  /** `FILE:LINE:COLUMN`. */
  place: string;
  /** Of the object as it was written, so that it changes with an edit of its meaning, and not with a new release. */
  digest: string;
} & ({ kind: 'Pod'; object: DeclaredPod } | { kind: 'ConfigMap' | 'Secret'; object: ConfigMap | Secret });

export type DeclaredPod = Omit<Pod, 'metadata'> & { metadata: Omit<Pod['metadata'], 'uid'> };

/** Identifies an object, and names it in messages. */
export function getObjectKey(kind: string, namespace: string, name: string): string {
  return `${kind} ${namespace}/${name}`;
}

/** What the API server and the scheduler do to a new pod. */
export function createPod({ metadata, spec, ...rest }: DeclaredPod, nodeName: string): Pod {
  return {
    ...rest,
    metadata: { ...metadata, uid: randomUUID(), creationTimestamp: timestamp() },
    spec: { nodeName, ...spec },
  };
}

/** What the API server does to a pod that is deleted gracefully. */
export function markDeleted(pod: Pod): Pod {
  if (pod.metadata.deletionTimestamp) return pod;
  const seconds = pod.spec.terminationGracePeriodSeconds ?? 0;
  const deletion = { deletionTimestamp: timestamp(Date.now() + seconds * 1000), deletionGracePeriodSeconds: seconds };
  return { ...pod, metadata: { ...pod.metadata, ...deletion } };
}
