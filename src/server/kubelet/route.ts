import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Duplex } from 'node:stream';
import type { Logger } from 'pino';
import type { Layout } from '../../host/layout.js';
import type { Usage } from '../../meta/usage.js';
import type { PodRunner, PodView } from '../../pod-api/runner.js';
import type { MetricFamily } from '../prometheus.js';
import type { Right } from './access.js';
import type { ActivityCounters } from './activity-counters.js';

/** The node, as the API's routes see it. */
export interface ServedNode {
  node: { name: string; ip: string };
  layout: Layout;
  /** Asked at each call. Fails if pods cannot be reached at the moment. */
  pods: () => PodRunner;
  /** The source whose pod is meant, should several have one of the same name. */
  preferredSource?: string;
  /** The name by which callers know a pod: a static pod has that of its mirror pod. */
  getPublicName: (view: PodView) => string;
  /** Shows only the pods of `preferredSource`, and no count that others would add to. */
  hidesOwnPods?: boolean;
  usage: Usage;
  /** The agent's own metrics, counting these pods. */
  collectMetrics: (pods: PodView[]) => MetricFamily[];
  activity: ActivityCounters;
  /** Why the node is unhealthy, if it is. */
  problem: () => string | undefined;
  /** Shown by /configz, under the names of kubelet's configuration. No secrets. */
  settings: Record<string, unknown>;
  log: Logger;
}

export interface KubeletRequest {
  request: IncomingMessage;
  /** What the route's path captured. */
  params: { namespace?: string; name?: string; uid?: string; container?: string };
  query: URLSearchParams;
}

export type Route = { path: RegExp; right: Right } & (
  | { answer(call: KubeletRequest, response: ServerResponse, served: ServedNode): Promise<void> | void }
  | { upgrade(call: KubeletRequest, socket: Duplex, head: Buffer, served: ServedNode): Promise<void> }
);

/** The pods that callers may know of. */
export function listVisiblePods({ pods, hidesOwnPods, preferredSource }: ServedNode): PodView[] {
  return pods()
    .list()
    .filter(({ source }) => !hidesOwnPods || source === preferredSource);
}

/** A name may be reused while its last pod is still stopping; the newer pod is meant. */
export function findPod({ namespace, name, uid }: KubeletRequest['params'], served: ServedNode): PodView | undefined {
  const rank = ({ source, dropped }: PodView): number =>
    Number(source === served.preferredSource) * 2 + Number(!dropped);
  return listVisiblePods(served)
    .filter(({ pod }) => pod.metadata.namespace === namespace)
    .filter((view) => view.pod.metadata.name === name || served.getPublicName(view) === name)
    .filter(({ pod }) => !uid || pod.metadata.uid === uid)
    .sort((a, b) => rank(a) - rank(b))
    .at(-1);
}
