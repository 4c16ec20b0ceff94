import type { ContainerStatus } from './types.js';

/** The runtime's own ID of a container, which a status shows as `RUNTIME://ID`. Empty if it has none yet. */
export function parseContainerId({ containerID = '' }: Pick<ContainerStatus, 'containerID'>): string {
  return containerID.replace(/^.*?:\/\//, '');
}
