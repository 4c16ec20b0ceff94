import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Duplex } from 'node:stream';
import type { Logger } from 'pino';
import type { Layout } from '../../host/layout.js';
import type { Usage } from '../../meta/usage.js';
import type { PodRunner, PodView } from '../../pod-api/runner.js';
import type { Right } from './access.js';

/** The node, as the API's routes see it. */
export interface ServedNode {
  node: { name: string; ip: string };
  layout: Layout;
  /** Asked at each call. Fails if pods cannot be reached at the moment. */
  pods: () => PodRunner;
  /** The source whose pod is meant, should several have one of the same name. */
  preferredSource?: string;
  usage: Usage;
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

/** A name may be reused while its last pod is still stopping; the newer pod is meant. */
export function findPod({ namespace, name, uid }: KubeletRequest['params'], served: ServedNode): PodView | undefined {
  const rank = ({ source, dropped }: PodView): number =>
    Number(source === served.preferredSource) * 2 + Number(!dropped);
  return served
    .pods()
    .list()
    .filter(({ pod: { metadata } }) => metadata.namespace === namespace && metadata.name === name)
    .filter(({ pod }) => !uid || pod.metadata.uid === uid)
    .sort((a, b) => rank(a) - rank(b))
    .at(-1);
}
