import type { Duplex, Writable } from 'node:stream';
import { UserError } from '../errors/errors.js';
import type { Pod, PodStatus, Taint } from '../kube/types.js';
import type { ProcessStreams } from '../streams/contract.js';
import type { PodUse } from './hooks.js';
import type { PodFailure, Run } from './record.js';
import type { PodEvent, PodListener, PodSource } from './source.js';

/** Runs whole pods: on this machine through a `Runtime`, or in another cluster. */
export interface PodRunner {
  /**
   * Connects a source, in place of an earlier one of its name, and takes up the pods that it gave before a restart.
   * Those go on running even if the source never speaks.
   */
  connect(source: PodSource): PodListener;

  /** Lists from now on the pods whose sources have not connected, if the runner can see them. */
  watchOrphans?(): Promise<void>;

  list(): PodView[];
  /** The pods of a source that have a running container, whether or not that source has connected. */
  listRunning(source: string): Promise<RunningPod[]>;
  /** Undefined while the pod's source is not connected. */
  findSource(podUid: string): PodSource | undefined;
  /** The last pods that their sources dropped, the newest first. */
  recentlyDropped(): PodView[];
  /** Calls `listener` when a pod appears, changes its status or is dropped, until the returned function is called. */
  onChange(listener: (view: PodView) => void): () => void;

  /** Throws a {@link PodAccessError} unless the control plane may use the pod so. Every way in from outside asks first. */
  checkAccess(podUid: string, use: PodUse): void;
  /** Writes a container's output to `out` without ending it. Fails with a {@link PodAccessError} before the first byte. */
  logs(target: Target, options: LogOptions, out: Writable, signal: AbortSignal): Promise<void>;
  exec(target: Target, command: string[], streams: ProcessStreams, signal: AbortSignal): Promise<number>;
  attach(target: Target, streams: ProcessStreams, signal: AbortSignal): Promise<void>;
  dial(podUid: string, port: number): Promise<Duplex>;

  /** Stops a pod at once and fails it with reason `Evicted`. Resolves when it has stopped. */
  evict(podUid: string, message: string): Promise<void>;
  /** Stops a pod within its grace period and fails it with {@link STOPPED}. Resolves when it has stopped. */
  stop(podUid: string, options?: StopOptions): Promise<void>;
  /** Stops every pod of a connected source within its grace period and forgets it, as if that had dropped it. */
  drain(): Promise<void>;
  /** Stops working. Pods go on running. */
  close(): Promise<void>;
}

export const STOPPED: PodFailure = { reason: 'Stopped', message: 'The pod was stopped by "agent stop".' };

export const SHUT_DOWN: PodFailure = {
  reason: 'Terminated',
  message: 'Pod was terminated in response to imminent node shutdown.',
};

/** For pods on this machine. */
export interface StopOptions {
  /** In place of {@link STOPPED}. */
  verdict: PodFailure;
  maxGraceMs: number;
}

export interface RunningPod {
  uid: string;
  namespace: string;
  name: string;
  nodeName?: string;
}

export interface PodView {
  pod: Pod;
  /** The newest status, which may be ahead of `pod.status`. */
  status: PodStatus;
  source: string;
  /** The pod's last events on this node, the oldest first. */
  history: readonly (PodEvent & { at: number })[];
  /** When each step of its start was reached, in order. */
  timeline: readonly { step: string; at: number }[];
  /** Each container's newest run, if the pod is on this machine. */
  runs?: Readonly<Record<string, Run>>;
  dropped: boolean;
  /** The agent does not follow the pod's source, so it only watches the pod: it starts none of its containers. */
  orphaned?: boolean;
  /** It has a network namespace of its own, though its address may be the node's. */
  hasIsolatedNetwork?: boolean;
}

export function isOnNodeNetwork({ status, hasIsolatedNetwork }: PodView): boolean {
  return status.podIP === status.hostIP && !hasIsolatedNetwork;
}

export interface Target {
  podUid: string;
  container: string;
}

export interface LogOptions {
  follow?: boolean;
  previous?: boolean;
  timestamps?: boolean;
  tailLines?: number;
  limitBytes?: number;
  /** Milliseconds since the epoch. */
  since?: number;
  stream?: 'stdout' | 'stderr';
}

export interface NodeAddresses {
  ip: string;
  /** Of the other IP family, on a dual-stack node. */
  secondaryIp?: string;
}

export function listNodeIps({ ip, secondaryIp }: NodeAddresses): string[] {
  return secondaryIp ? [ip, secondaryIp] : [ip];
}

/** What pods need to know of their node. Read it anew each time: labels and capacity change. */
export interface NodeFacts extends NodeAddresses {
  name: string;
  labels: Record<string, string>;
  taints: Taint[];
  /** In base units: cores, bytes, pods, devices. */
  allocatable: Record<string, number>;
  /** The pressure conditions that are true now, such as `MemoryPressure`. */
  pressures: string[];
}

/** The pod or container that a caller named is not there, is in no state to answer, or is not open to that caller. */
export class PodAccessError extends UserError {
  override readonly name = 'PodAccessError';
  readonly code: 'NotFound' | 'NotReady' | 'Forbidden';

  constructor(code: PodAccessError['code'], message: string) {
    super(message);
    this.code = code;
  }
}
