// Removes the backing pods and copies that dead nodes left behind. Only the owner's elected node runs it.

import type { Logger } from 'pino';
import { errorMessage } from '../errors/errors.js';
import type { KubeClient } from '../kube/client.js';
import { isReady } from '../kube/conditions.js';
import { apiPath, fieldIs } from '../kube/paths.js';
import type { KubeObject, Node, Pod } from '../kube/types.js';
import { list } from '../kube/watch.js';
import { sleep } from '../time/timers.js';
import { Backend, COPIED } from './backend.js';
import { getOrigin, getPodUid, isOwned, NODE } from './marks.js';

export interface SweepOptions {
  backing: Pick<Backend, 'client' | 'namespace' | 'marks'>;
  /** The control plane that the pods come from, the name of its `PodSource`, and their namespace there. */
  front: { client: KubeClient; source: string; namespace: string };
  log: Logger;
}

const PERIOD_MS = 5 * 60_000;
/** Copies are made just before their pod. */
const YOUNG_MS = 30_000;

export async function sweepRegularly(options: SweepOptions, signal: AbortSignal): Promise<void> {
  for (; !signal.aborted; await sleep(PERIOD_MS, signal)) {
    await sweep(options, signal).catch((error: unknown) => {
      if (!signal.aborted) options.log.warn(`cannot look for leaked pods in the other cluster: ${errorMessage(error)}`);
    });
  }
}

export async function sweep(options: SweepOptions, signal: AbortSignal, now: number = Date.now()): Promise<void> {
  const { front, log } = options;
  const backend = new Backend(options.backing, signal);
  const living = new Set<string>();
  for (const backing of await backend.list('pods')) {
    const nodeName = await findDeadNode(backing, backend, front, signal);
    if (nodeName === undefined) {
      living.add(getPodUid(backing, backend.marks));
      continue;
    }
    log.info(
      `deleting pod ${backend.describe(backing)} in the other cluster: its pod and its node ${nodeName} are gone`,
    );
    await backend.delete('pods', backing);
    await retireNode(nodeName, options, signal);
  }
  for (const resource of COPIED) {
    for (const copy of await backend.list(resource)) {
      const isOld = now - Date.parse(copy.metadata.creationTimestamp ?? '') > YOUNG_MS;
      const uid = getPodUid(copy, backend.marks);
      if (isOld && uid && !living.has(uid)) await backend.delete(resource, copy);
    }
  }
}

/** The name of a backing pod's node, if that is not ready and the pod is no longer wanted. */
async function findDeadNode(
  backing: KubeObject,
  backend: Backend,
  front: SweepOptions['front'],
  signal: AbortSignal,
): Promise<string | undefined> {
  const { name, labels, annotations, deletionTimestamp } = backing.metadata;
  const origin = getOrigin(backing) ?? { source: front.source, name };
  const nodeName = annotations?.[NODE] ?? labels?.[backend.marks.nodeLabel];
  if (deletionTimestamp || origin.source !== front.source || !nodeName) return undefined;
  const pod = await front.client.find<Pod>(apiPath('v1', 'pods', front.namespace, origin.name), { signal });
  if (pod?.metadata.uid === getPodUid(backing, backend.marks) && !pod.metadata.deletionTimestamp) return undefined;
  const node = await front.client.find<Node>(getNodePath(nodeName), { signal });
  return isReady(node?.status) ? undefined : nodeName;
}

/** A dead node never confirms its pods' deletion. Once all are being deleted, removing the Node lets them go. */
async function retireNode(name: string, { front, backing, log }: SweepOptions, signal: AbortSignal): Promise<void> {
  const { client, namespace } = front;
  const node = await client.find<Node>(getNodePath(name), { signal });
  if (!node || isReady(node.status) || !isOwned(node, backing.marks)) return;
  const fieldSelector = fieldIs('spec.nodeName', name);
  const { items } = await list<Pod>(client, apiPath('v1', 'pods', namespace), { fieldSelector, signal });
  if (items.some(({ metadata }) => !metadata.deletionTimestamp)) return;
  log.info(`deleting node ${name}: it is not ready and has no pods left`);
  await client.delete(getNodePath(name), { preconditions: { uid: node.metadata.uid } }, { signal });
}

function getNodePath(name: string): string {
  return apiPath('v1', 'nodes', undefined, name);
}
