import type { RegistryLogin } from '../images/contract.js';

/** The node's own say in where pods' images come from. */
export interface ImagePolicy {
  /** The name to look up and pull in place of the one that a container gives. */
  resolve(name: string): string;
  /** The node's login for a resolved name's registry, tried after the pod's pull secrets. */
  loginFor(reference: string): RegistryLogin | undefined;
  /** Why a resolved name may not be pulled, as a sentence. A copy that is already on the node may still run. */
  whyNotPull(reference: string): string | undefined;
}
