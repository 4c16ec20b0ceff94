import type { KubeClient } from '../kube/client.js';
import type { Node, Taint } from '../kube/types.js';
import type { Amounts } from '../pod-api/resources.js';
import type { Measurement } from './measure.js';

export interface Condition {
  type: string;
  status: boolean;
  reason: string;
  /** A change of it is a write to the API server, so it holds no figure that keeps moving. */
  message: string;
}

export interface Resources {
  capacity: Amounts;
  allocatable: Amounts;
}

/** How the node presents itself to a control plane: as kubelet does, or as another kind of agent. */
export interface NodeProfile {
  /** Set at every start. Others' labels stay. */
  labels: Record<string, string>;
  /** Set when the Node is created; after that a node may not change its own. */
  taints: Taint[];
  /** Set when the Node is created. */
  annotations?: Record<string, string>;
  providerId?: string;
  /** Leaves the addresses of a Node that has any to a cloud's controller. */
  keepsAddresses?: boolean;
  /** In place of the machine's own. */
  nodeInfo?: Record<string, string>;
  /** Whether the node's name is listed among its addresses. */
  listsHostname: boolean;
  lease: {
    durationSeconds: number;
    renewEveryMs: number;
    ownedByNode: boolean;
    /** Takes kubelet's lease at once, as another kubelet would. */
    succeedsKubelet?: boolean;
  };

  /** In base units. Called for each measurement, so it follows a cgroup that is resized. */
  resources(measurement: Measurement): Resources;
  /** All but `Ready`. Pods are refused while one whose type ends in `Pressure` is true. */
  conditions(measurement: Measurement): Condition[];
  /** Words the `Ready` condition. `problem` says why no pod can start, if none can. */
  ready(problem: string | undefined): Pick<Condition, 'reason' | 'message'>;

  /** Called with an existing Node of this name, before any write. Throws to refuse it, or gives a merge patch for it. */
  takeOver?(existing: Node): { metadata?: object; spec?: object } | undefined;
  /** What becomes of the Node when the agent stops; `leave` unless given. `cordon` also makes it not ready. */
  onExit?(client: KubeClient, signal: AbortSignal): Promise<Exit> | Exit;
}

export type Exit = 'leave' | 'delete' | { cordon: Pick<Condition, 'reason' | 'message'> };
