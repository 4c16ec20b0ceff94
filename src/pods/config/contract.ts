import type { Image, PodLogin } from '../../images/contract.js';
import type { Container, Pod } from '../../kube/types.js';
import type { PodObjects } from '../../pod-api/source.js';
import type { ContainerConfig, Mount, SandboxConfig } from '../../runtime/config.js';
import type { RuntimeContainer } from '../../runtime/contract.js';
import type { CopyImage } from '../volumes/volume.js';

/**
 * Turns one pod's spec into what a runtime needs, and owns the files made on the way: volumes, the hosts file and
 * termination messages. Every method can be repeated, also by a later agent while the pod's containers run.
 */
export interface PodSetup {
  /** The pod's objects before any hook has filtered them; as last seen, while its source is away. */
  readonly objects: PodObjects;
  /**
   * Makes the pod's volumes, or brings them up to date. Fails with a message fit for a `FailedMount` event.
   * Resolves with the time at which it must be called again (a token's renewal), if there is one.
   */
  syncVolumes(pod: Pod, podIPs: string[]): Promise<number | undefined>;
  sandboxConfig(pod: Pod, attempt: number): Promise<SandboxConfig>;
  /** Runs the plugins too. Fails with `PodRefusal`, `ConfigError`, or another error for a fault that may pass. */
  containerConfig(pod: Pod, container: Container, launch: Launch): Promise<AmendedConfig>;
  /** The logins of the pod's pull secrets that match an image, the best match first. */
  pullLogins(pod: Pod, image: string): Promise<PodLogin[]>;
  /** What an exited container left at its `terminationMessagePath`; empty if nothing. */
  terminationMessage(container: RuntimeContainer): string;
  /** Unmounts and removes all that it made. The pod's containers have stopped. */
  remove(): Promise<void>;
}

export interface AmendedConfig extends ContainerConfig {
  /** The mounts that plugins took from the machine, and not from their scratch folders. The gate checks them. */
  pluginMounts: Mount[];
}

export interface Launch {
  attempt: number;
  image: Image;
  podIPs: string[];
  /** Whether the pod has a network namespace of its own. */
  ownNetwork: boolean;
  /** The container whose processes an ephemeral container joins. */
  targetId?: string;
  copyImage: CopyImage;
}
