// What Skiff writes on its sandboxes and containers. Later releases must go on reading these names.
import type { SandboxConfig } from '../config.js';

/** The label that tells this agent's sandboxes and containers from everyone else's. */
export const OWNER = 'skiff/owner';

/** kubelet's labels, by which crictl and log collectors know a container's pod. */
export const POD_UID = 'io.kubernetes.pod.uid';
export const CONTAINER_NAME = 'io.kubernetes.container.name';

/** An annotation: the image as the pod names it. containerd reports the image's first tag instead. */
export const IMAGE_NAME = 'skiff/image';
/** An annotation: the name of the folder in which the container's sub-paths are bound. */
export const SUB_PATHS = 'skiff/sub-paths';
/** An annotation: the sandbox's network is isolated, and has these addresses, separated by commas. */
export const ISOLATED_NETWORK = 'skiff/isolated-network';
/** An annotation: what was asked for and is not enforced, a sentence per line. */
export const UNENFORCED = 'skiff/unenforced';

export function podLabels({ name, namespace, uid }: SandboxConfig['pod'], owner: string): Record<string, string> {
  return { 'io.kubernetes.pod.name': name, 'io.kubernetes.pod.namespace': namespace, [POD_UID]: uid, [OWNER]: owner };
}
