import type { CauseCode } from '../errors/causes.js';
import type { Container, Pod, PodCondition } from '../kube/types.js';
import type { Exited } from '../runtime/contract.js';

/**
 * What the node remembers of a pod. The source owns its spec and the runtime its containers, but the first may be away
 * and the second may forget; this is what keeps a task from being lost or run twice then. It is stored, so fields are
 * only ever added.
 */
export interface PodRecord {
  source: string;
  /** The last spec seen. */
  pod: Pod;
  startTime: number;
  admitted: boolean;
  /** The newest run of each container that has been asked to start, by name. */
  runs: Record<string, Run>;
  /** The addresses of its own network; none if it has the node's. */
  ips: string[];
  /** Set when the node fails the pod for good: refused, evicted, or past its deadline. */
  verdict?: PodFailure;
  /** As last published, for their transition times. */
  conditions: PodCondition[];
  /**
   * `desired` are the sizes that the source asks for and `pod` does not have yet. `allocatedGeneration` is set from
   * when `pod` gets new sizes until its containers run with them.
   */
  resize?: { desired?: ContainerSize[]; allocatedGeneration?: number };
  /** What the node's hooks have saved, each under its own key. */
  hooks?: Record<string, unknown>;
}

export interface ContainerSize {
  name: string;
  resources: NonNullable<Container['resources']>;
}

export interface PodFailure {
  reason: string;
  message: string;
}

/** One start of one container. It is on the disk before the runtime is asked to start it. */
export interface Run {
  id: string;
  sandboxId: string;
  /** The restart count. */
  attempt: number;
  /** As the spec named it. */
  image: string;
  imageRef: string;
  /** Nothing of it ran before this, whereas a runtime may note `startedAt` late. Absent if it was adopted. */
  createdAt?: number;
  /** How many restarts in a row, of runs that did not last, came before this one. */
  streak: number;
  /** The requests and limits that it runs with. Absent from an adopted run, which has those of its spec. */
  resources?: Container['resources'];
  startedAt?: number;
  /** Its postStart hook has not finished. */
  awaitsHook?: boolean;
  /** What its probes last said. */
  started?: boolean;
  ready?: boolean;
  /** What the startup or readiness probe said that keeps it from being ready. */
  probeFailure?: string;
  oomKills?: number;
  /** Why the node stops it while its pod goes on. */
  stopFor?: StopCause;
  end?: Termination;
  previous?: { id: string; end: Termination };
}

export interface Termination extends Exited {
  /** What the node knows of why it ended. `message` is kubelet's, and may be the workload's own words. */
  cause?: string;
}

export interface StopCause {
  cause: 'spec' | 'probe' | 'hook' | 'sandbox';
  code?: CauseCode;
  message: string;
  /** What the probe or the hook said. */
  evidence?: string;
  /** In place of the pod's grace period. */
  graceSeconds?: number;
}

/** Why an operation failed, and when it is retried. It is not stored: a new agent tries everything afresh. */
export interface BackoffEntry {
  /** The waiting reason of the containers that it holds up. */
  reason: string;
  message: string;
  retryAt: number;
  failures: number;
}

/** The operations whose failure holds up all of a pod's containers. `startOperationKey` names the one for each. */
export const POD_OPERATIONS = ['observe', 'admit', 'volumes', 'remove sandbox', 'sandbox'] as const;

export function startOperationKey(container: string): string {
  return `start ${container}`;
}

/** A container may be called `constructor`. */
export function getRun({ runs }: Pick<PodRecord, 'runs'>, container: string): Run | undefined {
  return Object.hasOwn(runs, container) ? runs[container] : undefined;
}

export function isLive(run: Run | undefined): run is Run & { end: undefined } {
  return run !== undefined && !run.end;
}
