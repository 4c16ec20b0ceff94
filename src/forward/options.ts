import type { Logger } from 'pino';
import type { AdmissionPolicy } from '../admission/policy.js';
import type { Layout } from '../host/layout.js';
import type { KubeClient } from '../kube/client.js';
import type { PodSpec } from '../kube/types.js';
import type { NodeHooks } from '../pod-api/hooks.js';
import type { ImagePolicy, Plugin } from '../pod-api/plugin.js';
import type { NodeFacts } from '../pod-api/runner.js';
import type { LogRotation } from '../runtime/contract.js';

export interface ForwardingOptions {
  /** The other cluster, and the namespace there in which backing pods run. */
  client: KubeClient;
  namespace: string;
  /** Pods of this namespace keep their names there. Those of any other get their namespace as a suffix. */
  servedNamespace?: string;
  marks: Marks;
  shape: Shape;
  /** Copies containers' output into `layout.podLogs`, within these bounds. */
  collectLogs?: LogRotation;
  layout: Layout;
  node(): NodeFacts;
  plugins: readonly Plugin[];
  hooks?: readonly NodeHooks[];
  policy: AdmissionPolicy;
  imagePolicy?: ImagePolicy;
  log: Logger;
}

/** How what is made in the other cluster is found again. Nothing without `owner`'s labels is ever changed. */
export interface Marks {
  /** Labels shared by the nodes that may clean up after each other. */
  owner: Record<string, string>;
  /** The names of the labels that hold the node's name and the pod's UID. */
  nodeLabel: string;
  podUidLabel: string;
  /** The name of the annotation that holds, on a copied ConfigMap or Secret, its backing pod's name. */
  podNameAnnotation: string;
}

/** What the other cluster's owner wants on every backing pod. */
export interface Shape {
  labels?: Record<string, string>;
  annotations?: Record<string, string>;
  /** Replaces the pod's. */
  affinity?: PodSpec['affinity'];
  /** For a pod that names none. */
  runtimeClassName?: string;
  /** Replaces the pod's. With the policy `None` and no servers, the server is this node. */
  dns?: { policy: string; servers: string[]; searches: string[] };
  /** A file on this machine, to be every container's /etc/resolv.conf. */
  resolverFile?: string;
}
