import type { Image, RegistryLogin } from '../images/contract.js';
import type { ConfigMap, Container, Pod, Secret } from '../kube/types.js';
import type { Mount } from '../runtime/config.js';
import type { NodeSecret } from './hooks.js';
import type { NodeFacts } from './runner.js';
import type { PodEvent, PodObjects } from './source.js';

/**
 * Hooks on a pod's way, run in the order of the agent's plugin list. Each may be called again for the same pod.
 * Throw {@link PodRefusal} to fail the pod, {@link ConfigError} for a mistake that only its author can mend, and
 * anything else for a fault that may pass.
 */
export interface Plugin {
  readonly name: string;
  /** Before anything is made for a new pod. */
  admit?(context: PluginContext): Promise<void> | void;
  /** Before each container is created on this machine, once its image is here. */
  amendContainer?(draft: ContainerDraft, context: PluginContext): Promise<void> | void;
  /** Before a pod is created in another cluster. */
  amendForwardedPod?(draft: ForwardedDraft, context: PluginContext): Promise<void> | void;
}

export interface PluginContext {
  /** As its source gave it; not to be changed. */
  pod: Pod;
  node: NodeFacts;
  objects: PodObjects;
  /** The node's own secrets that this pod was not granted. */
  withheldSecrets?: readonly NodeSecret[];
  record(event: PodEvent): void;
}

export interface ContainerDraft {
  readonly container: Container;
  readonly image: Image;
  readonly podIPs: string[];
  /** The container's own variables, resolved. */
  readonly env: Map<string, string>;
  /** Its mounts, with the name of the pod's volume on those that come from one. */
  readonly mounts: (Mount & { volume?: string })[];
  /** Makes a folder for this container's generated files: in memory where that can be had, and removed with the pod. */
  scratchFolder(): string;
}

export interface ForwardedDraft {
  readonly pod: Pod;
  /** What is created beside the pod, by the names that `pod` uses. */
  readonly configMaps: Map<string, ConfigMap>;
  readonly secrets: Map<string, Secret>;
}

/** Fails a pod for good, with this `reason` in its status. */
export class PodRefusal extends Error {
  override readonly name = 'PodRefusal';
  readonly reason: string;

  constructor(reason: string, message: string) {
    super(message);
    this.reason = reason;
  }
}

/** Holds a container in `CreateContainerConfigError` until the pod or what it refers to is mended. */
export class ConfigError extends Error {
  override readonly name = 'ConfigError';
}

/** Holds a pod or container back, with the words that its status and events are to show. */
export class WaitingError extends Error {
  override readonly name = 'WaitingError';
  /** The containers' waiting reason. */
  readonly reason: string;
  /** The reason of the warning event. */
  readonly event: string;
  /** False if no timer is to try again, since whatever ends the wait also wakes the worker. */
  readonly isRetried: boolean;

  constructor(
    reason: string,
    event: string,
    message: string,
    { isRetried = true, ...options }: ErrorOptions & { isRetried?: boolean } = {},
  ) {
    super(message, options);
    this.reason = reason;
    this.event = event;
    this.isRetried = isRetried;
  }
}

/** The node's own say in where pods' images come from. */
export interface ImagePolicy {
  /** The name to look up and pull in place of the one that a container gives. */
  resolve(name: string): string;
  /** The node's login for a resolved name's registry, tried after the pod's pull secrets. */
  findLogin(reference: string): RegistryLogin | undefined;
  /** Why a resolved name may not be pulled, as a sentence. A copy that is already on the node may still run. */
  whyNotPull(reference: string): string | undefined;
}
