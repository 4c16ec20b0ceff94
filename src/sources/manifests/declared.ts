import { randomUUID } from 'node:crypto';
import type { Mapping } from '../../kube/plain-data.js';
import type {
  ConfigMap,
  Endpoints,
  PersistentVolume,
  PersistentVolumeClaim,
  Pod,
  Secret,
  Service,
} from '../../kube/types.js';
import { timestamp } from '../../time/timestamp.js';
import type { DeclaredWorkload, Workload } from '../workloads/workload.js';

/** An object from a file: checked, with its namespace and the API server's defaults. A pod has no UID yet. */
export type Declared = {
  /** See {@link getObjectKey}. */
  key: string;
  /** `FILE:LINE:COLUMN`. */
  place: string;
  /** Of the object as it was written, so that it changes with an edit of its meaning, and not with a new release. */
  digest: string;
  /** As its file has it, but with its name and namespace filled in. */
  written: Mapping;
} & (
  | { kind: 'Pod'; object: DeclaredPod }
  | { kind: 'ConfigMap' | 'Secret'; object: ConfigMap | Secret }
  | { kind: 'Service'; object: Service }
  | { kind: 'Endpoints'; object: Endpoints }
  | { kind: 'PersistentVolumeClaim'; object: PersistentVolumeClaim }
  | { kind: 'PersistentVolume'; object: PersistentVolume }
  | ({ kind: Workload['kind'] } & DeclaredWorkload)
);

export type DeclaredPod = Omit<Pod, 'metadata'> & { metadata: Omit<Pod['metadata'], 'uid'> };

export function isWorkload(declared: Declared): declared is Extract<Declared, DeclaredWorkload> {
  return 'revision' in declared;
}

/** Identifies an object, and names it in messages. */
export function getObjectKey(kind: string, namespace: string, name: string): string {
  return `${kind} ${namespace}/${name}`;
}

/** The key of the manifest that a pod was made from: its outermost owner's, or its own. */
export function getManifestKey({ metadata }: Pod): string {
  const { kind, name } = metadata.ownerReferences?.at(-1) ?? { kind: 'Pod', name: metadata.name };
  return getObjectKey(kind, metadata.namespace, name);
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
export function markDeleted(pod: Pod, now: number = Date.now()): Pod {
  if (pod.metadata.deletionTimestamp) return pod;
  const seconds = pod.spec.terminationGracePeriodSeconds ?? 0;
  const deletion = { deletionTimestamp: timestamp(now + seconds * 1000), deletionGracePeriodSeconds: seconds };
  return { ...pod, metadata: { ...pod.metadata, ...deletion } };
}
