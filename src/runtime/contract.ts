import type { Duplex } from 'node:stream';
import type { CauseCode } from '../errors/causes.js';
import type { Cgroup, CgroupUsage } from '../host/cgroups.js';
import type { ImageService } from '../images/contract.js';
import type { ProcessStreams } from '../streams/contract.js';
import type { ContainerConfig, Mount, Resources, SandboxConfig } from './config.js';

/**
 * Runs sandboxes and containers. It has CRI's shape, and one test suite holds every implementation to it.
 *
 * - The runtime owns what exists. Sandboxes and containers outlive the process that made them, and are found again.
 * - Stopping and removing can be repeated, and succeed for what is already gone.
 * - A container starts at most once. A restart is a new container with the next `attempt`.
 * - Calls fail with a {@link RuntimeError}. After `Timeout` or `Unavailable` the outcome is unknown: look, then act.
 * - Times are milliseconds since the epoch.
 */
export interface Runtime {
  /** The scheme of container IDs in a pod's status, as in `containerd://…`. */
  readonly name: string;
  readonly images: ImageService;

  /** Asks the runtime afresh; fails if it does not answer. */
  info(): Promise<RuntimeInfo>;
  /** Passes on the Node's `podCIDRs`, to a runtime that may make its network configuration from them. */
  setPodCidrs?(cidrs: string[]): Promise<void>;

  /** Fails with `AlreadyExists` if the pod has a sandbox of this `attempt`. */
  runSandbox(config: SandboxConfig): Promise<Sandbox>;
  /** Changes the limits on all its containers together. A sandbox that was made without any gets none. */
  updateSandboxResources(id: string, resources: Resources): Promise<void>;
  /** Kills the containers that still run in it, and gives back its addresses. */
  stopSandbox(id: string): Promise<void>;
  /** Stops it if need be, and removes its containers too. */
  removeSandbox(id: string): Promise<void>;
  /** One pod's sandboxes, or all. A failure never means that there are none. */
  listSandboxes(podUid?: string): Promise<Sandbox[]>;

  /** Returns the new container's ID. Fails with `AlreadyExists` if the pod has one of this `name` and `attempt`. */
  createContainer(sandboxId: string, config: ContainerConfig, sandbox: SandboxConfig): Promise<string>;
  /**
   * Resolves once the program runs. If it cannot, fails with `StartFailed` and leaves the container exited with code
   * 128 and reason `StartError`. Fails with `WrongState` if the container was started before.
   */
  startContainer(id: string): Promise<void>;
  /** Sends the stop signal, kills after the grace period, and resolves on exit. A later, shorter call wins. */
  stopContainer(id: string, graceSeconds: number): Promise<void>;
  /** Kills it if need be. Its log stays. */
  removeContainer(id: string): Promise<void>;
  /** One pod's containers, or all. */
  listContainers(podUid?: string): Promise<RuntimeContainer[]>;
  updateResources(id: string, resources: Resources): Promise<void>;
  /** Makes a running container write to a new file at its log path, after the caller has renamed the old one. */
  reopenLog(id: string): Promise<void>;

  /** Runs a command to its end. At the timeout (0 for none) it is killed, and the call fails with `Timeout`. */
  run(id: string, command: string[], timeoutSeconds: number, signal?: AbortSignal): Promise<CommandResult>;
  /** Runs a lifecycle hook's command. Unlike `run`, it resolves when the command exits, and leaves its daemons running. */
  runHook(id: string, command: string[], signal: AbortSignal): Promise<Omit<CommandResult, 'stdout'>>;
  /** Runs a command on the caller's streams, and resolves with its exit code after the last of its output. */
  exec(id: string, command: string[], streams: ProcessStreams, signal: AbortSignal): Promise<number>;
  /** Joins the main process's streams until it exits or `signal` aborts. */
  attach(id: string, streams: ProcessStreams, signal: AbortSignal): Promise<void>;
  /** Connects to a TCP port on the sandbox's loopback. */
  dial(sandboxId: string, port: number): Promise<Duplex>;

  /** Leaves a sandbox with an `isolatedNetwork` only its loopback, and returns the path of that namespace. */
  isolateNetwork(sandboxId: string): Promise<string>;
  /** Processes of this machine from which all of a pod's descend, and no other pod's. None if they cannot be seen. */
  listRootPids(podUid: string): Promise<number[]>;
  /** Of one pod's running containers, or of all. */
  stats(podUid?: string, options?: StatsOptions): Promise<ContainerStats[]>;

  /** Calls `listener` until the returned function is called. A change may be lost or repeated: it only prompts a read. */
  onChange(listener: (change: Change) => void): () => void;
  /** Lets go of the runtime. Everything in it goes on running. */
  close(): Promise<void>;
}

export interface RuntimeInfo {
  version: string;
  /** Why no pod can start, if none can. */
  notReady?: string;
  /** Why pods cannot have a network of their own yet. Pods on the node's network still run. */
  networkNotReady?: string;
  /** Whether a pod that does not ask for the node's network gets one of its own. */
  podNetworks: boolean;
  /** How the process runtime confines containers. */
  isolation?: string;
  /** What this runtime cannot enforce on this machine, each as a sentence. */
  limitations: string[];
  gaps?: IsolationGaps;
}

/** What a runtime cannot do on this machine, each with the cause as a clause. */
export interface IsolationGaps {
  /** Keep a hostile workload from the node's files and processes, even with `landlock`. */
  confinement?: string;
  /** Give a sandbox an `isolatedNetwork`. */
  network?: string;
  overlays?: string;
  /** What a workload can still do where Landlock stands in for namespaces. */
  underLandlock?: string;
}

export interface Sandbox
  extends Pick<SandboxConfig, 'pod' | 'attempt' | 'labels' | 'annotations' | 'namespaces' | 'runtimeHandler'> {
  id: string;
  /** False once it has been stopped or has died. It never becomes ready again. */
  ready: boolean;
  createdAt: number;
  /** Its addresses, the primary one first. None means that it has the node's. */
  ips: string[];
}

export interface RuntimeContainer
  extends Pick<ContainerConfig, 'name' | 'attempt' | 'imageName' | 'labels' | 'annotations'> {
  id: string;
  sandboxId: string;
  podUid: string;
  imageId: string;
  /** `registry/name@sha256:…` where the image has such a name, else its ID. */
  imageRef: string;
  /** Absolute, or empty. */
  logPath: string;
  mounts: Mount[];
  resources: Resources;
  createdAt: number;
  state: RunState;
  /** What was asked for and is not enforced, each as a sentence. */
  unenforced?: string[];
}

export type RunState =
  { is: 'created' } | { is: 'running'; startedAt: number; oomKills?: number } | Exited | { is: 'unknown' };

export interface Exited {
  is: 'exited';
  /** Absent if the program never ran. */
  startedAt?: number;
  finishedAt: number;
  /** 128 plus the signal's number for a death by signal. */
  exitCode: number;
  /** `Completed`, `Error`, `OOMKilled`, `StartError` or `ContainerStatusUnknown`. */
  reason: string;
  message?: string;
  /** Why it ended, if more is known than its reason says. */
  causeCode?: CauseCode;
  /** The start was called off before the program could run, as when its caller died. Any restart policy allows another. */
  wasCalledOff?: true;
  /** Of the whole run, where the runtime knows. */
  cpuSeconds?: number;
  peakMemoryBytes?: number;
}

/** How a container is said to have ended when nobody saw it end. The values are kubelet's. */
export const UNKNOWN_OUTCOME = { exitCode: 137, reason: 'ContainerStatusUnknown' } as const;

export interface CommandResult {
  exitCode: number;
  stdout: Buffer;
  stderr: Buffer;
}

export interface StatsOptions {
  /** Asks for `writableLayer` even if that takes a walk over the container's files. */
  writableLayer?: boolean;
}

export interface ContainerStats extends CgroupUsage {
  id: string;
  sampledAt: number;
  /** What the container has written to its own root, where known. */
  writableLayer?: { usedBytes: number; usedInodes: number };
  /** Where more can be read about it, if the runtime knows. */
  cgroup?: Pick<Cgroup, 'version' | 'folders'>;
}

/** Names what to read again. With no `podUid`, anything may have changed, the runtime's own health included. */
export interface Change {
  podUid?: string;
  /** The container or sandbox that changed, where known. */
  id?: string;
}

export type RuntimeErrorCode =
  'NotFound' | 'AlreadyExists' | 'Invalid' | 'WrongState' | 'StartFailed' | 'Timeout' | 'Unavailable' | 'Failed';

export class RuntimeError extends Error {
  override readonly name = 'RuntimeError';
  readonly code: RuntimeErrorCode;

  constructor(code: RuntimeErrorCode, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}

/** How a runtime bounds each container's log. Full files are renamed `<log>.<YYYYMMDD-hhmmss>[.<n>]`, in name order. */
export interface LogRotation {
  maxBytes: number;
  /** The current file included. */
  maxFiles: number;
}
