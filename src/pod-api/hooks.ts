// The seam through which the node itself governs one pod, from admission to its final status. A `Plugin` may only amend
// a container; these hooks may also hold the pod back, confine its sandbox, and limit what its source learns.
import type { Socket } from 'node:net';
import type { Container, Pod, PodStatus } from '../kube/types.js';
import type { ContainerConfig, Mount, SandboxConfig } from '../runtime/config.js';
import type { Sandbox } from '../runtime/contract.js';
import type { PodFailure, Run } from './record.js';
import type { PodEvent, PodObjects } from './source.js';

export interface NodeHooks {
  /** Called whenever a runner takes a pod up, so again after each restart of the agent. */
  attach(pod: PodHandle): PodHooks | undefined;
  /** Throws a `PodAccessError` unless the control plane may use the pod so. The pod may be gone. */
  checkAccess?(podUid: string, use: PodUse): void;
}

/** `exec` stands for attach and port forwarding too. */
export type PodUse = 'logs' | 'exec';

/** A pod's worker, as hooks see it. */
export interface PodHandle {
  readonly source: string;
  getPod(): Pod;
  /** Whether its source has asked for it to go, or no longer has it. */
  isDeleted(): boolean;
  /** What was saved under `key`, by this agent or an earlier one. */
  loadState(key: string): unknown;
  /** Takes plain JSON, which is durable before the pod's next container starts. */
  saveState(key: string, value: unknown): void;
  /** Has the gate asked again at once. */
  retry(): void;
  /** Fails the pod, and stops it within its grace period. */
  stop(failure: PodFailure): void;
}

export interface StartRequest {
  /**
   * `admission` comes first, `sandbox` before volumes or a sandbox are made, `container` before one is configured, and
   * `final` once nothing can change its configuration. A forwarded pod has only the first and the last.
   */
  stage: 'admission' | 'sandbox' | 'container' | 'final';
  /** Of its ephemeral containers it has only the one that is starting. */
  pod: Pod;
  container?: Container;
  objects: PodObjects;
  /** What identifies the image that a container would run: its ID, pulled if need be. */
  resolveImage(container: Container): Promise<string>;
  /** The machine's own paths that plugins have mounted. */
  pluginMounts?: Mount[];
}

export type Decision =
  /** With `inputsChanged`, the pod's volumes are brought up to date before anything starts. */
  | { is: 'allow'; inputsChanged?: boolean }
  /** It lasts until {@link PodHandle.retry}, or until the pod or one of its objects changes. */
  | { is: 'wait'; reason: string; message: string }
  | { is: 'reject'; reason: string; message: string };

export interface PodOutcome {
  phase: 'Succeeded' | 'Failed';
  /** Each container's newest run. */
  runs: Readonly<Record<string, Run>>;
}

/** Any of these may be called again for the same step, also by a later agent. One that fails is retried. */
export interface PodHooks {
  decide?(request: StartRequest): Promise<Decision>;
  /** The pod and the objects from which its volumes, sandbox and containers are made. */
  filterPod?(pod: Pod): Pod;
  filterObjects?(objects: PodObjects): PodObjects;
  /** The node's own secrets that plugins must keep from the pod. */
  listWithheldSecrets?(): NodeSecret[];
  amendSandbox?(config: SandboxConfig): Promise<void> | void;
  /** Asked before a container starts. If so, the pod's containers are stopped, and it gets a new sandbox. */
  isSandboxOutdated?(sandbox: Sandbox): boolean;
  /** Before each container starts in it. The container is being created meanwhile. */
  prepareSandbox?(sandbox: Sandbox): Promise<void>;
  /** After the plugins. */
  amendContainer?(config: ContainerConfig): Promise<void> | void;
  /** How probes and lifecycle hooks reach the pod's ports, if its address does not lead there. */
  getDialer?(): ((port: number) => Promise<Socket>) | undefined;
  /** Before anything is done to start a container again. `run` has ended. */
  beforeRestart?(container: string, run: Run): Promise<void>;
  /** The final phase waits for this. If it throws a `PodRefusal`, the pod fails with that, and it is called again. */
  beforeFinalStatus?(outcome: PodOutcome): Promise<void>;
  /** What the pod's source is told. */
  filterStatus?(status: PodStatus): PodStatus;
  filterEvent?(event: PodEvent): PodEvent;
  /** Nothing of the pod runs any more, or ever will. */
  release?(): void;
  /** The worker has let go of the pod, which may still run. */
  close?(): void;
}

export type NodeSecret = 'domain-key' | 'api-token';

/** All of a pod's hooks as one, run in their order. */
export type CombinedHooks = Required<Omit<PodHooks, 'beforeFinalStatus'>> & Pick<PodHooks, 'beforeFinalStatus'>;

export function attachHooks(nodeHooks: readonly NodeHooks[], handle: PodHandle): CombinedHooks {
  return combineHooks(nodeHooks.flatMap((each) => each.attach(handle) ?? []));
}

export function combineHooks(all: PodHooks[]): CombinedHooks {
  const inTurn = async (call: (hooks: PodHooks) => Promise<void> | void): Promise<void> => {
    for (const hooks of all) await call(hooks);
  };
  return {
    async decide(request) {
      let inputsChanged = false;
      for (const hooks of all) {
        const decision = await hooks.decide?.(request);
        if (decision && decision.is !== 'allow') return decision;
        inputsChanged ||= decision?.inputsChanged ?? false;
      }
      return { is: 'allow', inputsChanged };
    },
    filterPod: (pod) => all.reduce((value, hooks) => hooks.filterPod?.(value) ?? value, pod),
    filterObjects: (objects) => all.reduce((value, hooks) => hooks.filterObjects?.(value) ?? value, objects),
    filterStatus: (status) => all.reduce((value, hooks) => hooks.filterStatus?.(value) ?? value, status),
    filterEvent: (event) => all.reduce((value, hooks) => hooks.filterEvent?.(value) ?? value, event),
    listWithheldSecrets: () => all.flatMap((hooks) => hooks.listWithheldSecrets?.() ?? []),
    amendSandbox: (config) => inTurn((hooks) => hooks.amendSandbox?.(config)),
    isSandboxOutdated: (sandbox) => all.some((hooks) => hooks.isSandboxOutdated?.(sandbox)),
    prepareSandbox: (sandbox) => inTurn((hooks) => hooks.prepareSandbox?.(sandbox)),
    amendContainer: (config) => inTurn((hooks) => hooks.amendContainer?.(config)),
    getDialer: () => all.map((hooks) => hooks.getDialer?.()).find(Boolean),
    beforeRestart: (container, run) => inTurn((hooks) => hooks.beforeRestart?.(container, run)),
    beforeFinalStatus: all.some((hooks) => hooks.beforeFinalStatus !== undefined)
      ? (outcome) => inTurn((hooks) => hooks.beforeFinalStatus?.(outcome))
      : undefined,
    release() {
      for (const hooks of all) hooks.release?.();
    },
    close() {
      for (const hooks of all) hooks.close?.();
    },
  };
}
