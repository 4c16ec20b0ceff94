// Kubernetes objects as they are on the wire. Types only: importing a value from kubernetes-models costs 10 MB.
import type * as v1 from 'kubernetes-models/v1';

export type {
  IContainerState as ContainerState,
  IContainerStatus as ContainerStatus,
  IPodCondition as PodCondition,
  IPodStatus as PodStatus,
  IProbe as Probe,
  ITaint as Taint,
  IVolume as Volume,
} from 'kubernetes-models/v1';

type ObjectMeta = NonNullable<v1.IPod['metadata']>;

export interface Metadata extends ObjectMeta {
  name: string;
}

export interface KubeObject {
  apiVersion?: string;
  kind?: string;
  metadata: Metadata;
}

type Served<T> = Omit<T, keyof KubeObject> & KubeObject;

export type ConfigMap = Served<v1.IConfigMap>;
export type Endpoints = Served<v1.IEndpoints>;
export type Node = Served<v1.INode>;
export type PersistentVolume = Served<v1.IPersistentVolume>;
export type PersistentVolumeClaim = Served<v1.IPersistentVolumeClaim>;
export type Secret = Served<v1.ISecret>;
export type Service = Served<v1.IService>;

/** A regular, init or ephemeral container. */
export interface Container extends v1.IContainer {
  /** Ephemeral containers only. */
  targetContainerName?: string;
  restartPolicyRules?: { action: string; exitCodes?: { operator: string; values?: number[] } }[];
}

export interface PodSpec extends Omit<v1.IPodSpec, 'containers' | 'initContainers' | 'ephemeralContainers'> {
  containers: Container[];
  initContainers?: Container[];
  ephemeralContainers?: Container[];
  hostnameOverride?: string;
}

/** A pod as its source gives it: with a UID, and with the API server's defaults applied. */
export interface Pod extends KubeObject {
  metadata: Metadata & { namespace: string; uid: string };
  spec: PodSpec;
  status?: v1.IPodStatus;
}
