import type { Cause } from '../errors/causes.js';
import type { ConfigMap, PersistentVolume, Pod, PodStatus, Secret, Service } from '../kube/types.js';

/** Where pods come from, and where news of them goes: the API server, or files on this machine. It owns their specs. */
export interface PodSource {
  /** Stored with each pod, so that after a restart only its own source can drop it. */
  readonly name: string;
  /** Opens one pod's view of the objects that it refers to. `onChange` fires when any that it has read changes. */
  openObjects(pod: Pod, onChange: () => void): PodObjects;
  /** Takes the pod's newest status and returns at once. Delivery is merged per pod and retried until it succeeds. */
  report(pod: Pod, status: PodStatus): void;
  /** Completes the deletion of a pod that has stopped, after delivering its last status. Returns at once; retried. */
  finishDeletion(pod: Pod): void;
  record(pod: Pod, event: PodEvent): void;
  /** Deletes the pod and makes a new one of its manifest, if the source can. Returns at once. */
  restart?(uid: string): void;
}

/** What a source tells the node. Pods are known by UID alone: a name may be reused at once. */
export interface PodListener {
  /** The source's complete list, first and after any gap. Its pods that are not listed are dropped. */
  replace(pods: Pod[]): void;
  /** A new or changed pod. One with a `deletionTimestamp` is stopped within its `deletionGracePeriodSeconds`. */
  put(pod: Pod): void;
  /** The pod is gone from the source: stop it, and keep nothing but its logs. */
  drop(uid: string): void;
}

export interface PodEvent {
  type: 'Normal' | 'Warning';
  /** kubelet's word where it has one, since users' tools match on it. */
  reason: string;
  message: string;
  /** The name of the container that it is about. */
  container?: string;
  /** For `agent why`. It is not sent to the control plane. */
  cause?: Cause;
}

/**
 * Objects in one pod's namespace. A read answers undefined only if the object does not exist; it fails if that
 * cannot be known. What has been read is watched, and answered from memory, until `close`.
 */
export interface PodObjects {
  configMap(name: string): Promise<ConfigMap | undefined>;
  secret(name: string): Promise<Secret | undefined>;
  /** The volume that a claim is bound to; undefined while it is missing or unbound. */
  claimedVolume(claimName: string): Promise<PersistentVolume | undefined>;
  /** The services of the namespace, and `default/kubernetes` where it can be seen. Changes to these do not fire. */
  services(): Promise<Service[]>;
  /** A new token of the pod's service account, bound to the pod. */
  token(request: { audience?: string; expirationSeconds: number }): Promise<{ token: string; expiresAt: number }>;
  /** The handler of a RuntimeClass. */
  runtimeHandler(className: string): Promise<string | undefined>;
  close(): void;
}

/** Whether pods of this source are started by the machine's owner, on the machine. Any other may be a stranger's. */
export function isOwnersSource(name: string): boolean {
  return ['play', 'detached', 'manifests'].includes(name);
}

/** Stands in for a source that the agent does not follow. Nobody hears its news, and none of its objects can be read. */
export function absentSource(name: string): PodSource {
  const fail = (): Promise<never> => Promise.reject(new Error(`the agent does not follow the pod's source (${name})`));
  const ignore = (): void => {};
  const objects = {
    configMap: fail,
    secret: fail,
    claimedVolume: fail,
    services: fail,
    token: fail,
    runtimeHandler: fail,
    close: ignore,
  };
  return { name, openObjects: () => objects, report: ignore, finishDeletion: ignore, record: ignore };
}
