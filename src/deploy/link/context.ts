import type { Logger } from 'pino';
import { UserError } from '../../errors/errors.js';
import type { KubeObject } from '../../kube/types.js';
import type { Cluster } from '../deploy.js';
import type { PlatformAddress } from './address.js';
import type { Outbox } from './outbox.js';
import type { Permission } from './permissions.js';

/** What the link's commands and reports share. */
export interface Link {
  address: PlatformAddress;
  outbox: Outbox;
  clusterId: string;
  /** Undefined without `--deploy-kubeconfig`. */
  cluster: Cluster | undefined;
  /** What the node's owner allows. */
  allowed: readonly Permission[];
  /** Aborts when the link stops for good. */
  signal: AbortSignal;
  log: Logger;
}

export function getCluster({ cluster }: Link): Cluster {
  if (cluster) return cluster;
  throw new UserError("this needs a cluster, and the node's owner has given the agent no --deploy-kubeconfig");
}

/** An object as the platform may see it. Every object that may be a Secret must go through here. */
export function redactForPlatform<T extends KubeObject>({ allowed }: Link, object: T): T {
  const { managedFields: _, ...metadata } = object.metadata;
  if (allowed.includes('secrets') || object.kind !== 'Secret') return { ...object, metadata };
  // kubectl keeps a copy of the whole Secret in an annotation.
  const { 'kubectl.kubernetes.io/last-applied-configuration': _copy, ...annotations } = metadata.annotations ?? {};
  return { ...object, metadata: { ...metadata, annotations }, data: undefined, stringData: undefined };
}
